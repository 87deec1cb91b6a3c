// Package election picks one leader among processes, by a session and a lock in Consul.
//
// A leader may lose its session before it knows. Whatever it writes must therefore be fenced,
// by a check-session operation on the key in the same transaction. Nothing is written at rest.
package election

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/text"
)

const (
	// UsualTTL is the shortest that Consul allows, unless its servers set session_ttl_min.
	// It ends a session between one and two of its TTLs after the last renewal.
	UsualTTL = 10 * time.Second
	// wait is shorter than the write timeout of any agent.
	wait = 20 * time.Second
	// resignTime bounds what a stop waits for Consul.
	resignTime = 2 * time.Second
)

var (
	// standBackoff comes before another try for the lock.
	standBackoff = backoff.Policy{First: time.Second, Limit: 5 * time.Second}
	// termBackoff follows a leader's failed call. It is short, since the session is running out.
	termBackoff = backoff.Policy{First: 250 * time.Millisecond, Limit: time.Second}
)

// Election is one candidate's part in one election. Set its fields before Run.
type Election struct {
	Consul consulapi.Client
	// Key is the lock in KV, and Name what others are told of this candidate while it leads.
	Key, Name string
	// Log, if set, is told each new reason why the candidate cannot take part.
	Log hclog.Logger

	mu    sync.Mutex
	state State
	// These belong to Run. session is the last that was created, until it is known to be gone, and ttl is its TTL.
	session string
	ttl     time.Duration
	logged  string
}

// State is what a candidate knows.
type State struct {
	// Leader is empty while nobody is known to lead.
	Leader  string
	Leading bool
	// Err is why the candidate cannot take part just now.
	Err error
}

// State may be called from any goroutine.
func (e *Election) State() State {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.state
}

func (e *Election) set(state State) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.state = state
}

// fail ends what the candidate knows, with the reason if there is one.
func (e *Election) fail(ctx context.Context, err error) {
	e.set(State{Err: err})
	reason := text.OfError(err)
	if reason != "" && reason != e.logged && e.Log != nil && ctx.Err() == nil {
		e.Log.Warn("cannot stand for election", "lock", e.Key, "error", reason)
	}
	e.logged = reason
}

// Run stands for election until ctx ends, and then resigns. It calls lead for each term, with
// a context that ends with the term. If lead returns early, the candidate resigns and stands again.
func (e *Election) Run(ctx context.Context, lead func(term context.Context, session string)) {
	defer e.set(State{})
	defer e.resign(ctx)
	var index uint64
	var failures int
	for hasJustStood := false; ctx.Err() == nil; {
		lock, next, err := e.read(ctx, index)
		index = 0
		switch {
		case err != nil:
			e.fail(ctx, err)
		case lock.Session != "" && lock.Session != e.session:
			e.set(State{Leader: leaderOf(lock)})
			index, failures, hasJustStood = next, 0, false
			continue
		case !hasJustStood:
			err = e.stand(ctx, lead)
			e.fail(ctx, err)
			if err == nil {
				failures = 0
			}
			hasJustStood = true
			continue // to see at once if another has won
		}
		failures, hasJustStood = failures+1, false
		backoff.Sleep(ctx, standBackoff.After(failures))
	}
}

// stand tries to take the lock, and if it does, leads for one term.
func (e *Election) stand(ctx context.Context, lead func(context.Context, string)) error {
	e.resign(ctx) // an outage may have kept the last session from ending
	defer e.resign(ctx)
	began := time.Now()
	if err := e.createSession(ctx); err != nil {
		return err
	}
	var acquired bool
	err := e.Consul.Put(ctx, "kv/"+e.Key, consulapi.Query("acquire", e.session), e.Name, &acquired)
	if err != nil || !acquired {
		return err
	}

	e.set(State{Leader: e.Name, Leading: true})
	term, end := context.WithCancel(ctx)
	defer end()
	var duties sync.WaitGroup
	for _, duty := range []func(){func() { e.renew(term, began) }, func() { e.watch(term) }, func() { lead(term, e.session) }} {
		duties.Go(func() {
			defer end()
			duty()
		})
	}
	<-term.Done()
	e.set(State{})
	duties.Wait()
	return nil
}

// renew returns once the session is gone, or may be.
func (e *Election) renew(term context.Context, renewed time.Time) {
	for failures := 0; ; {
		pause := e.ttl / 4
		if failures > 0 {
			pause = termBackoff.After(failures)
		}
		valid, cancel := context.WithDeadline(term, renewed.Add(e.ttl))
		backoff.Sleep(valid, pause)
		began := time.Now()
		err := e.Consul.Put(valid, "session/renew/"+e.session, nil, nil, new(json.RawMessage))
		isOver := valid.Err() != nil || consulapi.Status(err) == http.StatusNotFound
		cancel()
		if isOver {
			return
		}
		failures++
		if err == nil {
			renewed, failures = began, 0
		}
	}
}

// watch returns once the lock is seen to be another's, or nobody's.
func (e *Election) watch(term context.Context) {
	var index uint64
	for failures := 0; term.Err() == nil; {
		switch lock, next, err := e.read(term, index); {
		case err != nil:
			index, failures = 0, failures+1
			backoff.Sleep(term, termBackoff.After(failures))
		case lock.Session != e.session:
			return
		default:
			index, failures = next, 0
		}
	}
}

// resign ends the session, and with it the lock.
func (e *Election) resign(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignTime)
	defer cancel()
	if e.session != "" && e.Consul.Put(ctx, "session/destroy/"+e.session, nil, nil, new(bool)) == nil {
		e.session = ""
	}
}

// read waits until the lock has changed since an index, unless that is zero.
func (e *Election) read(ctx context.Context, since uint64) (consulapi.Entry, uint64, error) {
	lock, index, err := e.Consul.Watch(ctx, e.Key, since, wait)
	if err == nil && lock.Session != "" && index == 0 { // the next read would not wait
		err = consulapi.ErrUnlikeConsul
	}
	return lock, index, err
}

func leaderOf(lock consulapi.Entry) (name string) {
	_ = json.Unmarshal(lock.Value, &name) // someone else's lock may hold anything
	return cmp.Or(name, "session "+lock.Session)
}
