package proxy_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/gateway/proxy"
)

const agentWait = 3 * time.Second

// pipes is a listener in memory, which virtual time needs.
type pipes struct {
	accepted chan net.Conn
	closed   chan struct{}
	once     sync.Once
}

func newPipes() *pipes { return &pipes{accepted: make(chan net.Conn), closed: make(chan struct{})} }

func (p *pipes) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

func (p *pipes) Close() error {
	p.once.Do(func() { close(p.closed) })
	return nil
}

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.accepted:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case p.accepted <- far:
		return near, nil
	case <-p.closed:
		return nil, syscall.ECONNREFUSED
	}
}

// rig is a proxy before a fake agent, in virtual time. Like Consul, the agent goes on with a
// call whose client has gone. Its index is 7, and calls for /hang last until thaw.
type rig struct {
	*testing.T
	*proxy.Agent
	thaw func()

	mu           sync.Mutex
	listener     *pipes
	server       *http.Server
	calls        []string
	running, top int
	changed      chan struct{}
	thawed       chan struct{}
}

func inVirtualTime(t *testing.T, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, changed: make(chan struct{}), thawed: make(chan struct{})}
		r.thaw = sync.OnceFunc(func() { close(r.thawed) })
		r.Agent = r.newProxy()
		r.startAgent()
		defer func() {
			r.Close()
			r.killAgent()
			r.thaw()
			time.Sleep(time.Hour)
		}()
		test(r)
	})
}

func (r *rig) newProxy() *proxy.Agent {
	transport := &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		r.mu.Lock()
		listener := r.listener
		r.mu.Unlock()
		return listener.dial(ctx, network, address)
	}}
	return proxy.New(proxy.Options{
		Base: &url.URL{Scheme: "http", Host: "agent"}, Transport: transport, Wait: agentWait,
		Limit: func() int { return proxy.DefaultLimit }, Log: hclog.NewNullLogger(),
	})
}

func (r *rig) startAgent() {
	r.mu.Lock()
	defer r.mu.Unlock()
	listener, server := newPipes(), &http.Server{Handler: http.HandlerFunc(r.answer), ReadHeaderTimeout: time.Hour}
	r.listener, r.server = listener, server
	go func() { _ = server.Serve(listener) }()
}

func (r *rig) killAgent() {
	synctest.Wait()
	_ = r.server.Close()
	synctest.Wait()
}

func (r *rig) answer(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	r.mu.Lock()
	r.calls = append(r.calls, strings.TrimSpace(req.Method+" "+req.URL.RequestURI()+" "+string(body)))
	isFirst := len(r.calls) == 1
	r.running++
	r.top = max(r.top, r.running)
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.running--
	}()

	if req.URL.Path == "/stall" && r.stall(w, isFirst) {
		return
	}
	index := "7"
	if wait, err := time.ParseDuration(req.URL.Query().Get("wait")); err == nil {
		select {
		case <-time.After(wait):
		case <-r.changed:
			index = "8"
		}
	}
	w.Header().Set("X-Consul-Index", index)
	switch req.URL.Path {
	case "/hang":
		<-r.thawed
	case "/error":
		http.Error(w, "No known Consul servers", http.StatusInternalServerError)
	}
}

// stall fails a call until thaw, as a recent agent does whose server hangs: at first late, and then at once.
func (r *rig) stall(w http.ResponseWriter, isFirst bool) (hasFailed bool) {
	select {
	case <-r.thawed:
		return false
	default:
	}
	message := "No known Consul servers"
	if isFirst {
		time.Sleep(12 * time.Second)
		message = "rpc error making call: i/o deadline reached"
	}
	http.Error(w, message, http.StatusInternalServerError)
	return true
}

func (r *rig) seen() []string {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.calls)
}

func (r *rig) wantSeen(want ...string) {
	r.Helper()
	if got := r.seen(); !slices.Equal(got, want) {
		r.Errorf("the agent got %q, want %q", got, want)
	}
}

// client is one call under way.
type client struct {
	t      *testing.T
	hangUp context.CancelFunc
	done   chan struct{}
	answer *httptest.ResponseRecorder
	err    error
	took   time.Duration
}

// start makes the call "METHOD /path body".
func (r *rig) start(lane proxy.Lane, line string) *client {
	ctx, cancel := context.WithCancel(r.Context())
	parts := append(strings.SplitN(line, " ", 3), "")
	c := &client{t: r.T, hangUp: cancel, done: make(chan struct{}), answer: httptest.NewRecorder()}
	agent := r.Agent
	go func() {
		defer close(c.done)
		began := time.Now()
		c.err = agent.Forward(c.answer, httptest.NewRequestWithContext(ctx, parts[0], parts[1], strings.NewReader(parts[2])), lane, nil)
		c.took = time.Since(began)
	}()
	synctest.Wait()
	return c
}

// slack covers the interval at which the proxy looks for the agent.
const slack = 50 * time.Millisecond

func (c *client) wantAnswer(status int, after time.Duration) {
	c.t.Helper()
	c.wantError(nil, after)
	if c.answer.Code != status {
		c.t.Errorf("the status is %d, want %d", c.answer.Code, status)
	}
}

func (c *client) wantError(want error, after time.Duration) {
	c.t.Helper()
	<-c.done
	if !errors.Is(c.err, want) || c.took < after || c.took > after+slack {
		c.t.Errorf("got the error %v after %s, want %v after %s", c.err, c.took, want, after)
	}
}
