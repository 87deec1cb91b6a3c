// Package modern plays a recent Consul agent in front of a real one of 1.7, for versions that the
// tests cannot fetch. Its tests hold it to the answers of a real 1.16.4. For later versions and Enterprise
// it follows Consul's documentation and source. It shares no code with the product, so that the two do not err alike.
//
// The real agent keeps the state, runs the checks and enforces the ACLs. What it would refuse is kept
// here, and a namespace becomes a prefix of the IDs and names in it.
package modern

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Versions are those that can be played.
var Versions = []string{"1.15.10", "1.22.7", "2.0.0", Enterprise}

// Enterprise is the one with namespaces and partitions.
const Enterprise = "2.0.0+ent"

// Agent is an http.Handler.
type Agent struct {
	version   string
	real      *url.URL
	rootToken string
	transport *http.Transport

	mu sync.Mutex
	// fields has what the real agent was not given of each service, by the reference in its meta.
	fields map[string]object
	// checks has the same for each check, by its real ID.
	checks map[string]object
	// entries are the config entries, by kind and name.
	entries map[string]object
	// namespaces exist on the servers. partition is the agent's, and the only one that is played.
	namespaces []string
	partition  string
	// tokens has what the real agent was not given of each token, by its secret. The agent's default token has the empty one.
	tokens    map[string]object
	isLimited atomic.Bool
}

// New plays a version in front of the agent at an address, which has a management token if it has ACLs.
func New(version, address, rootToken string) *Agent {
	return &Agent{
		version: version, real: &url.URL{Scheme: "http", Host: address}, rootToken: rootToken, transport: &http.Transport{MaxIdleConnsPerHost: 8},
		fields: map[string]object{}, checks: map[string]object{}, entries: map[string]object{}, namespaces: []string{"default"},
		partition: "default", tokens: map[string]object{},
	}
}

// Close ends the idle connections to the real agent.
func (a *Agent) Close() { a.transport.CloseIdleConnections() }

// AtLeast reports whether a version is one of a line such as "1.16", or later.
func AtLeast(version, line string) bool {
	numbers := func(text string) []int {
		var major, minor int
		_, _ = fmt.Sscanf(text, "%d.%d", &major, &minor)
		return []int{major, minor}
	}
	return slices.Compare(numbers(version), numbers(line)) >= 0
}

func (a *Agent) since(line string) bool { return AtLeast(a.version, line) }

func (a *Agent) isEnterprise() bool { return strings.Contains(a.version, "+ent") }

// WriteTimeout is how long its server lets an answer take before it cuts the connection, or zero.
func (a *Agent) WriteTimeout() time.Duration {
	switch {
	case a.since("2.0"):
		return 15 * time.Minute
	case a.since("1.22"):
		return 30 * time.Second
	}
	return 0
}

// answer is one that the real agent has no part in.
type answer struct {
	status int
	body   []byte
}

func refusal(status int, format string, args ...any) *answer {
	return &answer{status, fmt.Appendf(nil, format, args...)}
}

func invalid(format string, args ...any) *answer {
	return refusal(http.StatusBadRequest, format, args...)
}

func success(value any) *answer { return &answer{http.StatusOK, encode(value)} }

// call is one request on its way to the real agent.
type call struct {
	*Agent
	r *http.Request
	// path is without "/v1/".
	path, token string
	// namespace and partition are for what names none. They are empty in the community edition.
	namespace, partition string
	// edit, if set, changes the JSON of the real agent's answer.
	edit func(tree any, resp *http.Response) any
	// onFailure, if set, may give another answer than the real agent's refusal.
	onFailure func(text string) *answer
	// afterwards run between the real agent's answer and the caller's.
	afterwards []func()
}

// ServeHTTP hangs up if the real agent does not answer.
func (a *Agent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{Agent: a, r: r.Clone(r.Context()), path: strings.TrimPrefix(r.URL.Path, "/v1/"), token: tokenOf(r)}
	w.Header().Set("X-Consul-Default-ACL-Policy", map[bool]string{false: "allow", true: "deny"}[a.rootToken != ""])
	for _, step := range []func() *answer{c.enterNamespace, c.rateLimit, c.route} {
		if own := step(); own != nil {
			if own.status == http.StatusOK {
				w.Header().Set("Content-Type", "application/json")
			}
			w.WriteHeader(own.status)
			_, _ = w.Write(own.body)
			return
		}
	}
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = a.real.Scheme, a.real.Host, p.In.URL.RawQuery
			p.Out.Header.Del("Accept-Encoding")
		},
		Transport: a.transport, ModifyResponse: c.modify, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	proxy.ServeHTTP(w, c.r)
}

func tokenOf(r *http.Request) string {
	bearer := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	return cmp.Or(r.URL.Query().Get("token"), r.Header.Get("X-Consul-Token"), bearer)
}

func (c *call) modify(resp *http.Response) error {
	for _, step := range c.afterwards {
		step()
	}
	if c.edit == nil && resp.StatusCode == http.StatusOK {
		return nil
	}
	body, err := io.ReadAll(resp.Body)
	_ = resp.Body.Close()
	switch tree, isJSON := decode(body); {
	case isJSON && c.edit != nil:
		body = encode(c.edit(tree, resp))
	case isJSON || resp.StatusCode == http.StatusOK:
	default:
		failure := c.failure(resp, string(body))
		resp.StatusCode, body = failure.status, failure.body
	}
	body = withoutPrefixes(body)
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	resp.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}

// body reads the request's JSON. One that is malformed is left for the real agent to refuse.
func (c *call) body() (tree any, isJSON bool) {
	data, _ := io.ReadAll(c.r.Body)
	c.setBody(data)
	return decode(data)
}

func (c *call) setBody(data []byte) {
	c.r.Body, c.r.ContentLength = io.NopCloser(bytes.NewReader(data)), int64(len(data))
}

// held returns all that the real agent has under "services" or "checks".
func (c *call) held(what string) object {
	all, _ := c.list(what, c.rootToken)
	return all
}

func (c *call) list(what, token string) (all object, status int) {
	req, _ := http.NewRequestWithContext(c.r.Context(), http.MethodGet, c.real.JoinPath("v1/agent", what).String(), nil)
	req.Header.Set("X-Consul-Token", token)
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer func() { _ = resp.Body.Close() }()
	_ = json.NewDecoder(resp.Body).Decode(&all)
	return all, resp.StatusCode
}
