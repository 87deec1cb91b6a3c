package notify

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"

	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/internal/support/credential"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// A receiver makes one attempt to deliver an event. Its errors never quote the URL, which may be a secret.
type receiver func(ctx context.Context, body []byte) error

// errFinal is for an answer that a repetition would get again.
var errFinal = errors.New("the event was refused")

func newReceiver(s Settings) (receiver, []credential.Rotator, error) {
	if s.URL == "" {
		program := s.Command[0]
		if filepath.Base(program) != program && !filepath.IsAbs(program) {
			program, _ = filepath.Abs(filepath.Join(s.Dir, program))
		}
		_, err := exec.LookPath(program)
		return s.runCommand, nil, err
	}
	token, err := credential.OpenToken("watch."+s.Name+".token_file", s.TokenFile)
	if err != nil {
		return nil, nil, err
	}
	trusted, err := credential.OpenClientTLS("watch."+s.Name+".ca_file", credential.ClientFiles{CAFile: s.CAFile})
	if err != nil {
		return nil, nil, err
	}
	return poster{s.URL, token, trusted}.post, []credential.Rotator{token, trusted}, nil
}

func (s Settings) runCommand(ctx context.Context, body []byte) error {
	_, status, err := workload.HostExecutor{Dir: s.Dir, Stdin: string(body) + "\n"}.Exec(ctx, s.Command)
	if err == nil && status != 0 {
		err = fmt.Errorf("the command ended with status %d", status) // what it printed may hold a secret
	}
	return err
}

type poster struct {
	url     string
	token   *credential.Token
	trusted *credential.TLS
}

func (p poster) post(ctx context.Context, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url, bytes.NewReader(body))
	if err != nil {
		return fmt.Errorf("%w: the URL is malformed", errFinal)
	}
	req.Header.Set("Content-Type", "application/json")
	if token := p.token.Get(); token != "" {
		req.Header.Set("Authorization", "Bearer "+string(token))
	}
	client := http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: p.trusted.Get(), DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(req)
	if err != nil {
		return errors.New(redact.About(p.url, errors.Unwrap(err).Error())) // the wrapper quotes the URL
	}
	_ = resp.Body.Close()
	switch code := resp.StatusCode; {
	case code/100 == 2:
		return nil
	case code/100 == 5, code == http.StatusRequestTimeout, code == http.StatusTooManyRequests:
		return fmt.Errorf("the receiver answered %s", redact.HTTPStatus(resp.StatusCode))
	}
	return fmt.Errorf("%w: the receiver answered %s", errFinal, redact.HTTPStatus(resp.StatusCode))
}
