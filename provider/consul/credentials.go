package consul

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// credentials are what the options' files held when they were last taken in.
type credentials struct {
	token model.Secret
	tls   *tls.Config
	// tlsFiles is a digest of the files behind tls.
	tlsFiles string
}

func (o Options) token() (model.Secret, error) {
	if o.TokenFile == "" {
		return o.Token, nil
	}
	content, err := os.ReadFile(o.TokenFile)
	if err != nil {
		return "", fmt.Errorf("the Consul token: %w", err)
	}
	token := strings.TrimSpace(string(text.Decode(content)))
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("the Consul token: %s must hold one token and nothing else", o.TokenFile)
	}
	return model.Secret(token), nil
}

// tokenOrigin names the place that gave the token, of the four that [Options.WithEnvironment] chooses from.
func (o Options) tokenOrigin() string {
	switch {
	case o.TokenFile != "" && o.TokenFile == os.Getenv(api.HTTPTokenFileEnvName):
		return fmt.Sprintf("the file %s (%s)", o.TokenFile, api.HTTPTokenFileEnvName)
	case o.TokenFile != "":
		return fmt.Sprintf("the file %s (consul.token_file)", o.TokenFile)
	case string(o.Token) == os.Getenv(api.HTTPTokenEnvName):
		return "the variable " + api.HTTPTokenEnvName
	}
	return "the setting consul.token"
}

func (o Options) tlsConfig() (*tls.Config, error) {
	if info, err := os.Stat(o.CAFile); err == nil && info.Size() == 0 {
		return nil, fmt.Errorf("the TLS settings for Consul: %s is empty", o.CAFile)
	}
	config, err := api.SetupTLSConfig(&api.TLSConfig{
		Address: o.TLSServerName, CAFile: o.CAFile, CAPath: o.CAPath, CertFile: o.CertFile, KeyFile: o.KeyFile,
		InsecureSkipVerify: o.InsecureSkipVerify,
	})
	if err != nil {
		return nil, fmt.Errorf("the TLS settings for Consul: %w", err)
	}
	return config, nil
}

func (o Options) tlsDigest() string {
	paths := []string{o.CAFile, o.CertFile, o.KeyFile}
	if o.CAPath != "" {
		_ = filepath.WalkDir(o.CAPath+"/", func(path string, _ fs.DirEntry, _ error) error {
			paths = append(paths, path)
			return nil
		})
	}
	sum := sha256.New()
	for _, path := range paths {
		content, _ := os.ReadFile(path) // tlsConfig says what is wrong
		_, _ = fmt.Fprintf(sum, "%d %s", len(content), content)
	}
	return string(sum.Sum(nil))
}

// TokenDigest tells the token in force from another, and is too short to stand in for it. It is empty without a token.
func (p *Provider) TokenDigest() string {
	if token := p.credentials.Load().token; token != "" {
		return marks.Digest(string(token))
	}
	return ""
}

// Rotation says what [Provider.Rotate] took in.
type Rotation struct {
	// After a new Token, call [core.Engine.Rewrite].
	Token bool
	TLS   bool
}

// Rotate reads the token file and the TLS files again. What has changed is tried
// on the agent first; if it fails, the error says why and the old stays in force.
// Without a change it makes no call, so it can be called often.
func (p *Provider) Rotate(ctx context.Context) (r Rotation, err error) {
	p.rotating.Lock()
	defer p.rotating.Unlock()
	var tlsErr, tokenErr error
	r.TLS, tlsErr = p.rotateTLS(ctx)
	r.Token, tokenErr = p.rotateToken(ctx)
	return r, errors.Join(tlsErr, tokenErr)
}

func (p *Provider) rotateTLS(ctx context.Context) (changed bool, err error) {
	next := *p.credentials.Load()
	digest := p.opts.tlsDigest()
	if digest == next.tlsFiles {
		return false, nil
	}
	if next.tls, err = p.opts.tlsConfig(); err != nil {
		return false, err
	}
	next.tlsFiles = digest
	trial := &Provider{opts: p.opts, base: p.base, agent: p.known()}
	trial.credentials.Store(&next)
	trial.transport = trial.newTransport()
	defer trial.Close()
	err = trial.in(model.Ref{}).ReadAgent(ctx, "health/service/id/"+marks.Prefix+"trial", nil)
	if err != nil && consulapi.Status(err) == 0 {
		return false, fmt.Errorf("the new TLS files for Consul do not work: %w", err)
	}
	p.credentials.Store(&next)
	p.transport.CloseIdleConnections()
	return true, nil
}

func (p *Provider) rotateToken(ctx context.Context) (changed bool, err error) {
	next := *p.credentials.Load()
	old := next.token
	next.token, err = p.opts.token()
	if err != nil || next.token == old {
		return false, err
	}
	if err := p.tryToken(ctx, next.token, old); err != nil {
		return false, fmt.Errorf("the new token in %s does not work: %w", p.opts.TokenFile, err)
	}
	p.credentials.Store(&next)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.agent.askAgain = time.Time{} // this token may have agent:read
	return true, nil
}

// TakeOver tries p as the successor of a provider with other options, as Rotate tries a
// token. An agent that does not answer is no error. After a new token, call [core.Engine.Rewrite].
func (p *Provider) TakeOver(ctx context.Context, previous *Provider) (newToken bool, err error) {
	token, old := p.credentials.Load().token, previous.credentials.Load().token
	if before := previous.known(); before.enterprise {
		p.mu.Lock()
		p.agent.enterprise, p.agent.namespace = true, before.namespace // which tryToken holds the new token to
		p.mu.Unlock()
	}
	if err := p.tryToken(ctx, token, old); errors.Is(err, model.ErrRefused) {
		return false, err
	}
	_ = p.learnAgent(ctx) // so that no hook gets a guess for the node as the providers change; an agent that is away is asked again
	return token != old, nil
}

// tryToken refuses a token that is unknown, or could not carry on where a working one leaves off.
func (p *Provider) tryToken(ctx context.Context, token, old model.Secret) error {
	namespaces := p.everyNamespace(ctx)
	if _, err := p.checks(ctx, token, namespaces); err != nil {
		return err
	}
	if err := p.keepsNamespace(ctx, token, old); err != nil {
		return err
	}
	listing, _ := p.list(ctx, old, namespaces) // an old token that fails sets no bar
	var wanted []consulapi.Right
	for _, s := range listing.Services {
		if owner, source := s.Owner(); owner != "" && source != model.GatewaySource {
			wanted = append(wanted, p.rightToWrite(s))
		}
	}
	had, _ := p.as(old).Authorize(ctx, wanted...)
	has, err := p.as(token).Authorize(ctx, wanted...)
	for _, r := range wanted {
		if had[r] && err != nil {
			return err
		} else if had[r] && !has[r] {
			return fmt.Errorf("%w: it cannot write service %q, as the one in force can", model.ErrRefused, r.Segment)
		}
	}
	return nil
}

// keepsNamespace refuses a token that would move every service that names no namespace.
func (p *Provider) keepsNamespace(ctx context.Context, token, old model.Secret) error {
	before := p.known().namespace
	if token == old || before == "" || p.opts.Namespace != "" {
		return nil
	}
	after, err := p.namespaceOf(ctx, token)
	if err == nil && after != before {
		return fmt.Errorf("%w: it is of the namespace %q, not %q, so services would move; set consul.namespace to the one that you mean", model.ErrRefused, after, before)
	}
	return err
}
