package proxy

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	// Consul's default and longest wait for a blocking query.
	defaultWait, longestWait = 5 * time.Minute, 10 * time.Minute
	// shortestRound caps the wait toward an agent with the default limit, so that a query
	// whose client has gone soon frees its connection. Each round costs the servers a
	// read, so the cap grows with the limit, up to longestRound.
	shortestRound, longestRound = 5 * time.Second, time.Minute
	// A query that cannot block gets the current value after a pause, or its client would spin.
	crowdedPause, stoppingPause = time.Second, 100 * time.Millisecond
	// A recent agent fails a round whose server hangs, where the client's own longer query would have stayed open
	// until the connection's keep-alive failed. stallLimit is about that long, and stallPause lies between the tries.
	stallLimit, stallPause = 30 * time.Second, time.Second
	// stallError is in the answer to such a round.
	stallError = "i/o deadline reached"
)

// ErrNoSlot is the error of a stream that finds every slot taken.
var ErrNoSlot = errors.New("every connection for blocking queries and streams is in use; raise the agent's limits.http_max_conns_per_client")

// blockingQuery is what a request waits for.
type blockingQuery struct {
	// header is the one in which the agent gives the version of its answer, and version the one that the client has.
	header, version string
	wait            time.Duration
}

// parseBlocking reports false for a request that does not block, or that the agent will refuse.
func parseBlocking(req *http.Request) (q blockingQuery, ok bool) {
	query := req.URL.Query()
	q = blockingQuery{header: "X-Consul-ContentHash", version: query.Get("hash")}
	if index, _ := strconv.ParseUint(query.Get("index"), 10, 64); index > 0 && q.version == "" {
		q.header, q.version = "X-Consul-Index", strconv.FormatUint(index, 10)
	}
	wait, err := time.ParseDuration(cmp.Or(query.Get("wait"), "0s"))
	if wait <= 0 {
		wait = defaultWait
	}
	q.wait = min(wait, longestWait)
	return q, req.Method == http.MethodGet && q.version != "" && err == nil
}

func isStream(req *http.Request) bool {
	endsIn := func(route string) bool { return strings.HasSuffix(req.URL.Path, route) }
	return endsIn("/v1/agent/monitor") || endsIn("/v1/agent/metrics/stream") || endsIn("/v1/snapshot") ||
		strings.HasPrefix(req.URL.Path, "/debug/")
}

// block runs a blocking query in rounds. Whenever it cannot go on blocking, its client gets the
// current value, which Consul's API allows at any time.
func (a *Agent) block(req *http.Request, q blockingQuery, lane Lane) (*http.Response, error) {
	current := func() (*http.Response, error) {
		return a.Send(withQuery(req, func(query url.Values) { query.Del("index"); query.Del("hash"); query.Del("wait") }), lane)
	}
	if a.stopping.Err() != nil {
		pause(req.Context(), a.closed, min(q.wait, stoppingPause))
		return current()
	}
	leave, hasSlot := a.lanes.tryEnter(slots)
	if !hasSlot {
		if !a.outage.isOn() {
			pause(req.Context(), a.stopping, min(q.wait, crowdedPause))
		}
		return current()
	}

	longest := min(max(shortestRound*time.Duration(a.Limit()/DefaultLimit), shortestRound), longestRound)
	var stalledSince time.Time
	for deadline := time.Now().Add(q.wait); ; {
		began, wait := time.Now(), max(min(time.Until(deadline), longest), time.Millisecond)
		resp, _, err := a.try(a.stopping, withQuery(req, func(query url.Values) { query.Set("wait", wait.String()) }))
		if err != nil { // the read finds out whether the agent is away, and waits for it
			leave()
			return current()
		}
		a.outage.answered(began)
		if resp.StatusCode != http.StatusInternalServerError {
			stalledSince = time.Time{}
		} else if stalledSince.IsZero() && strings.Contains(peek(resp), stallError) {
			stalledSince = began.Add(wait)
		}
		isStalled := !stalledSince.IsZero() && time.Since(stalledSince) < stallLimit
		// An early answer is the agent's choice, whatever its version. Asking again might spin.
		timedOut := resp.Header.Get(q.header) == q.version && time.Since(began) >= wait
		if !timedOut && !isStalled || !time.Now().Before(deadline) || req.Context().Err() != nil {
			return leavingOnClose(resp, nil, leave)
		}
		_, _ = io.Copy(io.Discard, resp.Body) // so that the connection serves the next round
		_ = resp.Body.Close()
		if isStalled {
			pause(req.Context(), a.stopping, stallPause)
		}
	}
}

// peek returns the start of a body, and leaves all of it to be read.
func peek(resp *http.Response) string {
	body := bufio.NewReader(resp.Body)
	start, _ := body.Peek(body.Size()) // a shorter body is whole
	resp.Body = struct {
		io.Reader
		io.Closer
	}{body, resp.Body}
	return string(start)
}

// stream is a call without an end, so it ends with its client, and when the gateway stops.
func (a *Agent) stream(req *http.Request) (*http.Response, error) {
	leave, hasSlot := a.lanes.tryEnter(slots)
	if !hasSlot {
		return nil, ErrNoSlot
	}
	abort, cancel := context.WithCancel(a.stopping)
	stopWatching := context.AfterFunc(req.Context(), cancel)
	resp, err := a.exchange(abort, req)
	return leavingOnClose(resp, err, func() { stopWatching(); cancel(); leave() })
}

func withQuery(req *http.Request, edit func(url.Values)) *http.Request {
	query, out := req.URL.Query(), req.Clone(req.Context())
	edit(query)
	out.URL.RawQuery = query.Encode()
	return out
}

// pause ends early with either context.
func pause(client, agent context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-client.Done():
	case <-agent.Done():
	}
}
