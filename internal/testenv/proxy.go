package testenv

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Proxy stands before an agent, records each call, and can interfere with it.
type Proxy struct {
	Address string

	server *httptest.Server
	// inFlight is read-locked by each call.
	inFlight sync.RWMutex

	mu        sync.Mutex
	calls     []string
	intercept Interceptor
}

// Interceptor answers a call, with the agent's help or without.
type Interceptor func(w http.ResponseWriter, r *http.Request, agent http.Handler)

// NewProxy starts a proxy for the length of a test.
func NewProxy(t testing.TB, agent *Agent) *Proxy {
	p := &Proxy{}
	upstream := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: agent.Address})
	transport := &http.Transport{}
	upstream.Transport, upstream.ErrorLog = transport, log.New(io.Discard, "", 0)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.inFlight.RLock()
		defer p.inFlight.RUnlock()
		p.mu.Lock()
		p.calls = append(p.calls, r.Method+" "+strings.TrimPrefix(withoutDefaultScope(*r.URL), "/v1/agent/"))
		intercept := p.intercept
		p.mu.Unlock()
		if intercept != nil {
			intercept(w, r, upstream)
		} else {
			upstream.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(transport.CloseIdleConnections)
	t.Cleanup(server.Close)
	p.Address, p.server = server.Listener.Addr().String(), server
	return p
}

// Intercept sets or, with nil, removes the interceptor.
func (p *Proxy) Intercept(intercept Interceptor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.intercept = intercept
}

// Calls returns the calls since the last Reset that start with prefix, such as "PUT service/".
func (p *Proxy) Calls(prefix string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.calls), func(call string) bool { return !strings.HasPrefix(call, prefix) })
}

// Drain waits for the calls in flight.
func (p *Proxy) Drain() {
	p.inFlight.Lock()
	defer p.inFlight.Unlock()
}

// CloseConnections hangs up on every caller.
func (p *Proxy) CloseConnections() { p.server.CloseClientConnections() }

// Reset forgets the calls so far.
func (p *Proxy) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls = nil
}

// AwaitResyncs waits until an engine has listed the services n more times.
func (p *Proxy) AwaitResyncs(t testing.TB, n int) {
	t.Helper()
	n += len(p.Calls("GET services"))
	Eventually(t, "the engine has resynced", func() bool { return len(p.Calls("GET services")) >= n })
}

// withoutDefaultScope makes a call to Enterprise read as it does to any other agent.
func withoutDefaultScope(u url.URL) string {
	query := u.Query()
	for _, name := range []string{"ns", "partition"} {
		if query.Get(name) == "default" {
			query.Del(name)
			u.RawQuery = query.Encode()
		}
	}
	return u.RequestURI()
}
