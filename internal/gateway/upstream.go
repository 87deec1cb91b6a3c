package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/provider/consul"
)

const (
	// All callers share the agent's connection limit. This many are kept from
	// blocking queries: for registrations, for other calls, and for the engine.
	ownConnections, plainConnections, reserve = 12, 24, 64
	// writeTimeout is how long a client may take to accept one piece of an answer.
	writeTimeout = 30 * time.Second
	// maxAuthorizations is the most that Consul takes in one call.
	maxAuthorizations = 64
	tokenHeader       = "X-Consul-Token"
)

// upstream is the agent. It has no token: each call brings its caller's.
type upstream struct {
	base                 *url.URL
	timeout              time.Duration
	own, plain, blocking *http.Transport
	// waiting counts the blocking queries and streams.
	waiting atomic.Int64
	reader  *consul.Provider
	log     hclog.Logger
}

func newUpstream(opts consul.Options, log hclog.Logger) (_ *upstream, err error) {
	opts.Token, opts.TokenFile, opts.BasicAuth, opts.Namespace, opts.Partition, opts.Version = "", "", "", "", "", ""
	u := &upstream{timeout: cmp.Or(opts.Timeout, 15*time.Second), log: log}
	if u.reader, err = consul.New(opts); err != nil {
		return nil, err
	}
	u.base, u.blocking = u.reader.Transport()
	u.own, u.plain = u.blocking.Clone(), u.blocking.Clone()
	u.own.MaxConnsPerHost, u.plain.MaxConnsPerHost = ownConnections, plainConnections
	return u, nil
}

// close ends the idle connections.
func (u *upstream) close() {
	u.reader.Close()
	for _, transport := range []*http.Transport{u.own, u.plain, u.blocking} {
		transport.CloseIdleConnections()
	}
}

// pass forwards the request as it is. edit, if set, may change the answer.
func (c *call) pass(edit func(*http.Response) error) error {
	transport, query := c.agent.plain, c.r.URL.Query()
	if query.Has("index") || query.Has("hash") || slices.Contains([]string{"/v1/agent/monitor", "/v1/agent/metrics/stream", "/v1/snapshot"}, c.r.URL.Path) ||
		strings.HasPrefix(c.r.URL.Path, "/debug/") {
		waiting := c.agent.waiting.Add(1)
		defer c.agent.waiting.Add(-1)
		if most := max(c.connectionLimit()-reserve, c.connectionLimit()/4); waiting > int64(most) {
			return refuse(http.StatusTooManyRequests, "%d blocking queries are open, and the rest of the agent's http_max_conns_per_client is kept for writes", most)
		}
		transport = c.agent.blocking
	}
	proxy := httputil.ReverseProxy{
		Transport: transport, ModifyResponse: edit, BufferPool: &copyBuffers,
		ErrorLog:     c.agent.log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { writeError(w, err) },
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(c.agent.base)
			r.Out.Header.Set(consul.GatewayHeader, "1")
			r.Out.Header.Del("Upgrade") // what follows an upgrade could not be judged
			if edit != nil {
				r.Out.Header.Del("Accept-Encoding")
			}
		},
	}
	proxy.ServeHTTP(c.w, c.r)
	return nil
}

type bufferPool struct{ pool sync.Pool }

var copyBuffers bufferPool

func (b *bufferPool) Put(buffer []byte) { b.pool.Put(&buffer) }

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, 32<<10)
}

// boundedWriter gives up on a client that does not read, however long the answer takes to come.
type boundedWriter struct{ http.ResponseWriter }

func (w boundedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w boundedWriter) Write(p []byte) (int, error) {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout))
	return w.ResponseWriter.Write(p)
}

// token is the caller's, by Consul's order of precedence.
func (c *call) token() core.Secret {
	var bearer string
	if scheme, value, _ := strings.Cut(c.r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "bearer") {
		bearer = strings.TrimSpace(value)
	}
	return core.Secret(cmp.Or(c.r.URL.Query().Get("token"), c.r.Header.Get(tokenHeader), bearer))
}

// scope adds the caller's token and the namespace and partition of the request to ref.
func (c *call) scope(ref core.Ref) core.Ref {
	query := c.r.URL.Query()
	ref.Token = c.token()
	ref.Namespace = cmp.Or(ref.Namespace, query.Get("ns"), c.r.Header.Get("X-Consul-Namespace"))
	ref.Partition = cmp.Or(ref.Partition, query.Get("partition"), c.r.Header.Get("X-Consul-Partition"))
	return ref
}

// send makes a call of the gateway's own for the caller, with the caller's query and
// Consul headers. A status other than 200 is returned as a refusal, in the agent's words.
func (c *call) send(method, path string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(c.ctx, c.agent.timeout)
	defer cancel()
	target := *c.agent.base
	target.Path, target.RawQuery = target.Path+path, c.queryFor(method, path).Encode()
	req, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "the URL is malformed") // the error would quote its token
	}
	for name, values := range c.r.Header {
		if name == "Authorization" || strings.HasPrefix(name, "X-Consul-") {
			req.Header[name] = values
		}
	}
	req.Header.Set(consul.GatewayHeader, "1")
	resp, err := c.agent.own.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	answer, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = &refusal{resp.StatusCode, string(answer)}
	}
	return answer, err
}

// queryFor is the caller's query as the gateway has read it, less what would make
// a write differ from the one that was judged, or bend the answer to a question.
func (c *call) queryFor(method, path string) url.Values {
	query := c.r.URL.Query()
	maps.DeleteFunc(query, func(name string, _ []string) bool {
		switch {
		case method == http.MethodPut:
			return name == consulwire.ReplaceChecks && !c.replace
		case name == "dc":
			return !strings.HasPrefix(path, "/v1/health/")
		}
		return !slices.Contains([]string{"token", "ns", "partition"}, name)
	})
	return query
}

func (c *call) put(path string, body object) error {
	data, err := json.Marshal(body)
	if err == nil {
		_, err = c.send(http.MethodPut, path, data)
	}
	return err
}

// permitted asks Consul which service names the caller has an access to. What the
// gateway answers by itself would otherwise skip the ACLs.
func (c *call) permitted(access string, names ...string) (map[string]bool, error) {
	type item struct {
		Resource, Segment, Access string
		Allow                     bool `json:",omitempty"`
	}
	allowed := map[string]bool{}
	for chunk := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(names))), maxAuthorizations) {
		var items []item
		for _, name := range chunk {
			items = append(items, item{Resource: "service", Segment: name, Access: access})
		}
		body, _ := json.Marshal(items)
		answer, err := c.send(http.MethodPost, "/v1/internal/acl/authorize", body)
		refused, _ := errors.AsType[*refusal](err)
		aclsOff := refused != nil && refused.status == http.StatusUnauthorized && strings.Contains(refused.text, "ACL support disabled")
		if err == nil {
			err = json.Unmarshal(answer, &items)
		}
		if err != nil && !aclsOff {
			return nil, fmt.Errorf("asking Consul for the caller's rights: %w", err)
		}
		for _, item := range items {
			allowed[item.Segment] = item.Allow || aclsOff
		}
	}
	return allowed, nil
}

func (c *call) mayWrite(names ...string) error {
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	allowed, err := c.permitted("write", names...)
	if err == nil && (len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return !allowed[name] })) {
		err = &refusal{http.StatusForbidden, "Permission denied"}
	}
	return err
}
