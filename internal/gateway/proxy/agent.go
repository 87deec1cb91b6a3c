// Package proxy carries the calls of many clients to one agent, so that none of them
// fares worse than on a connection of its own: through an outage of the agent, beside
// calls that hang, and within the agent's limit of connections. It knows nothing of policy.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
)

// ErrNoAnswer is wrapped by the error of a call that the agent did not answer. Its client
// must get no answer either: real clients retry a dead connection, and give up on a 502.
var ErrNoAnswer = errors.New("the agent did not answer")

// ErrUnsent is wrapped as well if the agent cannot have seen the call.
var ErrUnsent = errors.New("it was not sent")

// Options configure an [Agent].
type Options struct {
	Base      *url.URL
	Transport *http.Transport
	// Wait is how long calls wait for an agent that is away, counted once for each outage.
	Wait time.Duration
	// Limit returns the number of connections that the agent takes from one client.
	Limit func() int
	Log   hclog.Logger
}

// Agent is the way to the agent. It has no token: each call brings its caller's.
type Agent struct {
	Options
	lanes  *lanes
	outage *outage
	// stopping ends blocking queries and streams, and closed every call.
	stopping, closed context.Context
	stop, close      context.CancelFunc
}

// New takes over the transport of opts.
func New(opts Options) *Agent {
	// The lanes bound the connections. Closing idle ones would only have them dialled again.
	opts.Transport.MaxIdleConnsPerHost = 1 << 16
	a := &Agent{Options: opts, lanes: newLanes(opts.Limit)}
	a.outage = &outage{wait: opts.Wait, log: opts.Log, probes: time.NewTicker(probeInterval)}
	a.closed, a.close = context.WithCancel(context.Background())
	a.stopping, a.stop = context.WithCancel(a.closed)
	return a
}

// Stop has open blocking queries answered with the current value, and ends streams.
func (a *Agent) Stop() { a.stop() }

// Close ends every call and connection.
func (a *Agent) Close() {
	a.close()
	a.Transport.CloseIdleConnections()
}

// Send makes one call in a lane. The end of the request's context drops it only while it is
// unsent: the agent counts a connection until it has answered, so the lane must too, and
// whoever made a write must learn its result. The caller must close the body.
func (a *Agent) Send(req *http.Request, lane Lane) (*http.Response, error) {
	leave, err := a.lanes.enter(req.Context(), lane)
	if err != nil {
		return nil, unsent(err)
	}
	resp, err := a.exchange(a.closed, req)
	return leavingOnClose(resp, err, leave)
}

// Read is Send for a read that other code makes. It returns nil if the agent has answered at all.
func (a *Agent) Read(ctx context.Context, lane Lane, read func(context.Context) error) error {
	leave, err := a.lanes.enter(ctx, lane)
	if err != nil {
		return unsent(err)
	}
	defer leave()
	// It ends with ctx, so that a deregistration which cancels it need not wait for it.
	return a.outage.persist(ctx, func() (mayRepeat bool, _ error) { return true, read(ctx) })
}

// exchange sends req until the agent answers or the wait for it is over. A write that may
// have arrived is never repeated. Only the end of abort cuts off a call that has been sent.
func (a *Agent) exchange(abort context.Context, req *http.Request) (resp *http.Response, err error) {
	var sent bool
	err = a.outage.persist(req.Context(), func() (mayRepeat bool, err error) {
		resp, sent, err = a.try(abort, req) //nolint:bodyclose // the caller does
		if abort.Err() != nil && err != nil {
			return false, context.Canceled
		}
		return !sent || IsRead(req), err
	})
	if err != nil && !sent {
		return nil, fmt.Errorf("%w; %w", err, ErrUnsent)
	}
	return resp, err
}

// try counts a request as sent once it has a connection.
func (a *Agent) try(abort context.Context, req *http.Request) (_ *http.Response, sent bool, err error) {
	var connected atomic.Bool
	ctx, cancel := context.WithCancel(abort)
	stopWatching := context.AfterFunc(req.Context(), func() {
		if !connected.Load() {
			cancel()
		}
	})
	defer stopWatching()

	out := req.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) }, // the transport tries again only if it wrote nothing
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}))
	if req.GetBody != nil {
		out.Body, _ = req.GetBody() // from memory
	} else if req.Body != nil {
		out.Body = io.NopCloser(req.Body) // a failed dial would close it
	}
	resp, err := a.Transport.RoundTrip(out)
	resp, err = leavingOnClose(resp, err, cancel)
	return resp, connected.Load(), err
}

// IsRead reports whether a request changes nothing.
func IsRead(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions
}

func unsent(cause error) error { return fmt.Errorf("%w: %w; %w", ErrNoAnswer, cause, ErrUnsent) }

// leavingOnClose calls leave once a call is over: now if it failed, or else when its body is closed.
func leavingOnClose(resp *http.Response, err error, leave func()) (*http.Response, error) {
	if err != nil {
		leave()
		return nil, err
	}
	resp.Body = closer{resp.Body, sync.OnceFunc(leave)}
	return resp, nil
}

type closer struct {
	io.ReadCloser
	closed func()
}

func (c closer) Close() error {
	defer c.closed()
	return c.ReadCloser.Close()
}
