package consul

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Call makes any request of Consul's API with the provider's credentials, partition and retries. path
// follows "/v1/", and body, unless nil, is sent as JSON. A "wait" in the query adds to the timeout,
// and a "partition" there replaces the provider's. On Enterprise, keys and sessions are those of the default
// namespace, so that processes share them whatever their tokens are.
//
// index is the answer's X-Consul-Index. The 409 of a transaction is an answer, whose body lists the
// errors. Any other status but 200 is an error.
func (p *Provider) Call(
	ctx context.Context, method, path string, query url.Values, body any,
) (answer []byte, index uint64, err error) {
	if !isShared(path) {
		return p.as("").Call(ctx, method, path, query, body)
	}
	return p.callShared(ctx, method, path, query, body)
}

// caller is a [consulapi.Consul] with one token, namespace and partition. It bypasses Consul's Go client,
// which lacks some check fields, sends others that old agents refuse, and takes no context on some calls.
type caller struct {
	p                    *Provider
	token                model.Secret
	namespace, partition string
	// about is a service whose secrets an error may quote.
	about model.Service
}

// in returns the client for a service's token, namespace and partition. Each defaults to the provider's.
func (p *Provider) in(scope model.Ref) consulapi.Client { return p.writing(scope, model.Service{}) }

// writing is like in, for calls that carry the secrets of a service.
func (p *Provider) writing(scope model.Ref, about model.Service) consulapi.Client {
	namespace, partition := p.scopeOf(scope.Namespace, scope.Partition)
	return consulapi.Client{Consul: &caller{p, scope.Token, namespace, partition, about}}
}

// as returns the client for routes that are in no namespace. The token defaults to the provider's.
func (p *Provider) as(token model.Secret) consulapi.Client {
	_, partition := p.scopeOf("", "")
	return consulapi.Client{Consul: &caller{p: p, token: token, partition: partition}}
}

var rateLimitBackoff = backoff.Policy{First: 100 * time.Millisecond, Limit: 2 * time.Second}

// isRateLimit reports whether Consul has turned a call away unread, for too many calls or connections.
func isRateLimit(err error) bool {
	return consulapi.Status(err) == http.StatusTooManyRequests ||
		consulapi.Says(err, http.StatusServiceUnavailable, "rate limit")
}

// Call repeats a call within the timeout while it meets a rate limit.
func (c *caller) Call(ctx context.Context, method, path string, query url.Values, body any) ([]byte, uint64, error) {
	wait, _ := time.ParseDuration(query.Get("wait"))
	ctx, cancel := context.WithTimeout(ctx, c.p.opts.Timeout+wait)
	defer cancel()
	scoped := consulapi.Query("ns", c.namespace, "partition", c.partition)
	maps.Copy(scoped, query)
	for failures := 1; ; failures++ {
		req, err := consulapi.NewRequest(ctx, c.p.base, method, path, scoped, body)
		if err != nil {
			return nil, 0, fmt.Errorf("%w: %w", model.ErrRefused, err)
		}
		answer, index, err := c.send(req, path)
		if !isRateLimit(err) || c.p.opts.Relay || !backoff.Sleep(ctx, rateLimitBackoff.After(failures)) {
			return answer, index, err
		}
	}
}

func (c *caller) send(req *http.Request, path string) ([]byte, uint64, error) {
	p := c.p
	token := string(cmp.Or(c.token, p.credentials.Load().token))
	if token != "" {
		req.Header.Set("X-Consul-Token", token)
	}
	if p.opts.BasicAuth != "" {
		user, password, _ := strings.Cut(string(p.opts.BasicAuth), ":")
		req.SetBasicAuth(user, password)
	}
	resp, err := p.transport.RoundTrip(req) // never follows a redirect, which would be to another ID
	if err != nil {
		return nil, 0, p.transportError(err)
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.Header.Get(consulapi.GatewayHeader) != "" {
		if !p.opts.AllowGateway {
			return nil, 0, fmt.Errorf("%w: %s is a registrar gateway; "+
				"give the agent's own address, or hooks would run twice", model.ErrUnavailable, p.opts.Address)
		}
		p.isGateway.Store(true)
	}
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, 0, p.transportError(err)
	}
	index, _ := strconv.ParseUint(resp.Header.Get("X-Consul-Index"), 10, 64)
	if isAnswer(path, resp.StatusCode, body) {
		return body, index, nil
	}
	text := strings.Join(strings.Fields(string(body)), " ")
	if len(token) > 4 {
		text = strings.ReplaceAll(text, token, redact.Placeholder)
	}
	text = fmt.Sprintf("%.500s", redact.Known(text, c.about.Secrets()))
	err = &consulapi.Error{Status: resp.StatusCode, Text: text}
	if isUnknownToken(err) && token != "" && token == string(p.credentials.Load().token) {
		err = fmt.Errorf("%w; registrar's token is from %s: set that to the SecretID of a token that this cluster has", err, p.opts.tokenOrigin())
	}
	return nil, index, err
}

// isAnswer is true of a 200, and of the two routes whose status tells what their JSON does: a transaction's
// failure, and a service's health.
func isAnswer(path string, status int, body []byte) bool {
	switch status {
	case http.StatusConflict:
		return path == transactionPath && json.Valid(body)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return strings.HasPrefix(path, "agent/health/") && json.Valid(body)
	}
	return status == http.StatusOK
}

func (p *Provider) transportError(err error) error {
	op, isOp := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isOp && (op.Op == "dial" || op.Op == "remote error") || untrusted:
		return fmt.Errorf("Consul at %s is %w: %w", p.opts.Address, model.ErrUnavailable, err)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("Consul at %s did not answer within the limit (consul.timeout) of %s", p.opts.Address, p.opts.Timeout)
	}
	return fmt.Errorf("Consul at %s: %w", p.opts.Address, err)
}
