package consul

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// GatewayHeader is on every answer of a registrar gateway. A provider refuses to
// work through one, since hooks would then edit each service twice.
const GatewayHeader = "X-Registrar-Gateway"

// request is one call. It bypasses Consul's Go client, which lacks some check
// fields, sends others that old agents refuse, and takes no context on some calls.
type request struct {
	method, path string
	scope        core.Ref
	query        url.Values
	// unscoped is set for a route that is in no namespace.
	unscoped bool
	// body is sent as JSON.
	body any
	// about, if set, is a service whose secrets an error may quote.
	about *core.Service
	// alsoAccept are statuses besides 200 whose body is the answer, if it is JSON.
	alsoAccept []int
	// wait is how long a blocking query may take beyond the timeout.
	wait time.Duration
	// header, if set, gets that of the answer.
	header *http.Header
}

// Answer returns the agent's status and text, if err is an answer of the agent.
func Answer(err error) (status int, text string, ok bool) {
	if answer, ok := errors.AsType[*consulapi.Error](err); ok {
		return answer.Status, answer.Text, true
	}
	return 0, "", false
}

func hasStatus(err error, status int) bool { return consulapi.Status(err) == status }

// isRateLimit reports whether Consul has turned a call away unread, for too many calls or connections.
func isRateLimit(err error) bool {
	return hasStatus(err, http.StatusTooManyRequests) || hasStatus(err, http.StatusServiceUnavailable) && strings.Contains(err.Error(), "rate limit")
}

// The wait after a rate limit doubles between these, and is jittered.
const firstRetry, longestRetry = 100 * time.Millisecond, 2 * time.Second

// do makes a call, and repeats it within the timeout while it meets a rate limit.
func (p *Provider) do(ctx context.Context, r request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, p.opts.Timeout+r.wait)
	defer cancel()
	for wait := firstRetry; ; wait = min(2*wait, longestRetry) {
		body, err := p.try(ctx, r)
		if !isRateLimit(err) || p.opts.Relay {
			return body, err
		}
		select {
		case <-time.After(wait/2 + rand.N(wait/2)):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func (p *Provider) try(ctx context.Context, r request) ([]byte, error) {
	req, err := p.build(ctx, r)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", core.ErrRefused, err)
	}
	resp, err := p.transport.RoundTrip(req) // never follows a redirect, which would be to another ID
	if err != nil {
		return nil, p.transportError(err)
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.Header.Get(GatewayHeader) != "" {
		return nil, fmt.Errorf("%w: %s is a registrar gateway; give the agent's own address, or hooks would run twice", core.ErrUnavailable, p.opts.Address)
	}
	if r.header != nil {
		*r.header = resp.Header
	}
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, p.transportError(err)
	}
	if isAnswer := resp.StatusCode == http.StatusOK || slices.Contains(r.alsoAccept, resp.StatusCode) && json.Valid(body); !isAnswer {
		text := strings.Join(strings.Fields(string(body)), " ")
		if token := req.Header.Get("X-Consul-Token"); len(token) > 4 {
			text = strings.ReplaceAll(text, token, redact.Placeholder)
		}
		if r.about != nil {
			text = redact.Known(text, r.about.Secrets())
		}
		return nil, &consulapi.Error{Status: resp.StatusCode, Text: fmt.Sprintf("%.500s", text)}
	}
	return body, nil
}

func (p *Provider) get(ctx context.Context, r request, answer any) error {
	r.method = http.MethodGet
	body, err := p.do(ctx, r)
	if err != nil {
		return err
	}
	return p.decode(r, body, answer)
}

func (p *Provider) decode(r request, body []byte, answer any) error {
	if err := json.Unmarshal(body, answer); err != nil {
		return fmt.Errorf("%s did not answer %s as Consul does: %w", p.opts.Address, r.path, err)
	}
	return nil
}

func (p *Provider) put(ctx context.Context, r request) error {
	r.method = http.MethodPut
	_, err := p.do(ctx, r)
	return err
}

func (p *Provider) build(ctx context.Context, r request) (*http.Request, error) {
	target := *p.base
	target.Path += "/v1/" + r.path
	query := url.Values{}
	for name, value := range r.query {
		query[name] = value
	}
	namespace, partition := p.scopeOf(r.scope.Namespace, r.scope.Partition)
	if r.unscoped {
		namespace = ""
	}
	for name, value := range map[string]string{"ns": namespace, "partition": partition} {
		if value != "" {
			query.Set(name, value)
		}
	}
	target.RawQuery = query.Encode()

	var body bytes.Buffer
	if r.body != nil {
		if err := json.NewEncoder(&body).Encode(r.body); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, r.method, target.String(), &body)
	if err != nil {
		return nil, err
	}
	if token := cmp.Or(r.scope.Token, p.credentials.Load().token); token != "" {
		req.Header.Set("X-Consul-Token", string(token))
	}
	if p.opts.BasicAuth != "" {
		user, password, _ := strings.Cut(string(p.opts.BasicAuth), ":")
		req.SetBasicAuth(user, password)
	}
	return req, nil
}

func (p *Provider) transportError(err error) error {
	op, isOp := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isOp && (op.Op == "dial" || op.Op == "remote error") || untrusted:
		return fmt.Errorf("Consul at %s is %w: %w", p.opts.Address, core.ErrUnavailable, err)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("Consul at %s did not answer within the limit (consul.timeout) of %s", p.opts.Address, p.opts.Timeout)
	}
	return fmt.Errorf("Consul at %s: %w", p.opts.Address, err)
}
