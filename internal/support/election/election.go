// Package election picks one leader among processes, by a session and a lock in Consul.
//
// A leader may lose its session before it knows. Whatever it writes must therefore be fenced,
// by a check-session operation on the key in the same transaction. Nothing is written at rest.
package election

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
)

const (
	// ttl is the shortest that Consul allows. It ends a session between one and two of these after its last renewal.
	ttl = 10 * time.Second
	// pause comes before another try.
	pause = time.Second
	// wait is shorter than the write timeout of any agent.
	wait = 20 * time.Second
	// resignTime bounds what a stop waits for Consul.
	resignTime = 2 * time.Second
)

// Consul is the way to an agent. The Provider of provider/consul is one, and documents Call.
type Consul interface {
	Call(ctx context.Context, method, path string, query url.Values, body any) (answer []byte, index uint64, err error)
}

// Election is one candidate's part in one election. Set its fields before Run.
type Election struct {
	Consul Consul
	// Key is the lock in KV, and Name what others are told of this candidate while it leads.
	Key, Name string

	mu    sync.Mutex
	state State
	// session is the last that was created, until it is known to be gone. It belongs to Run.
	session string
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

// Run stands for election until ctx ends, and then resigns. It calls lead for each term, with
// a context that ends with the term. If lead returns early, the candidate resigns and stands again.
func (e *Election) Run(ctx context.Context, lead func(term context.Context, session string)) {
	defer e.set(State{})
	defer e.resign(ctx)
	var index uint64
	for hasJustStood := false; ctx.Err() == nil; {
		held, err := e.read(ctx, index)
		index = 0
		switch {
		case err != nil:
			e.set(State{Err: err})
			sleep(ctx, pause)
		case held.session != "" && held.session != e.session:
			e.set(State{Leader: held.name})
			index, hasJustStood = held.index, false
		case hasJustStood:
			sleep(ctx, pause)
			hasJustStood = false
		default:
			e.set(State{Err: e.stand(ctx, lead)})
			hasJustStood = true
		}
	}
}

// stand tries to take the lock, and if it does, leads for one term.
func (e *Election) stand(ctx context.Context, lead func(context.Context, string)) error {
	e.resign(ctx) // an outage may have kept the last session from ending
	defer e.resign(ctx)
	began := time.Now()
	var created struct{ ID string }
	// Writes are fenced, so the next leader need not wait for the last one's.
	settings := map[string]string{"Name": e.Key, "TTL": ttl.String(), "LockDelay": "1ms", "Behavior": "delete"}
	if err := e.put(ctx, "session/create", nil, settings, &created); err != nil {
		return err
	}
	e.session = created.ID
	var acquired bool
	if err := e.put(ctx, "kv/"+e.Key, url.Values{"acquire": {e.session}}, e.Name, &acquired); err != nil || !acquired {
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
	for next := ttl / 4; ; {
		valid, cancel := context.WithDeadline(term, renewed.Add(ttl))
		sleep(valid, next)
		began := time.Now()
		err := e.put(valid, "session/renew/"+e.session, nil, nil, new(json.RawMessage))
		isOver := valid.Err() != nil || isNotFound(err)
		cancel()
		if isOver {
			return
		}
		next = pause
		if err == nil {
			renewed, next = began, ttl/4
		}
	}
}

// watch returns once the lock is seen to be another's, or nobody's.
func (e *Election) watch(term context.Context) {
	for index := uint64(0); term.Err() == nil; {
		held, err := e.read(term, index)
		index = held.index
		if err != nil {
			sleep(term, pause)
		} else if held.session != e.session {
			return
		}
	}
}

// resign ends the session, and with it the lock.
func (e *Election) resign(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignTime)
	defer cancel()
	if e.session != "" && e.put(ctx, "session/destroy/"+e.session, nil, nil, new(bool)) == nil {
		e.session = ""
	}
}

// lock is the key as it was read.
type lock struct {
	session, name string
	index         uint64
}

// read waits until the key has changed since an index, unless that is zero.
func (e *Election) read(ctx context.Context, index uint64) (lock, error) {
	query := url.Values{}
	if index > 0 {
		query = url.Values{"index": {strconv.FormatUint(index, 10)}, "wait": {wait.String()}}
	}
	answer, index, err := e.Consul.Call(ctx, http.MethodGet, "kv/"+e.Key, query, nil)
	if isNotFound(err) {
		return lock{}, nil
	} else if err != nil {
		return lock{}, err
	}
	var pairs []struct {
		Session string
		Value   []byte
	}
	if err := json.Unmarshal(answer, &pairs); err != nil || len(pairs) != 1 || index == 0 {
		return lock{}, errors.New("the lock " + e.Key + " is not listed as Consul lists a key")
	}
	held := lock{session: pairs[0].Session, index: index}
	if json.Unmarshal(pairs[0].Value, &held.name) != nil || held.name == "" {
		held.name = "session " + held.session
	}
	return held, nil
}

func (e *Election) put(ctx context.Context, path string, query url.Values, body, into any) error {
	answer, _, err := e.Consul.Call(ctx, http.MethodPut, path, query, body)
	if err != nil {
		return err
	}
	return json.Unmarshal(answer, into)
}

func isNotFound(err error) bool { return consulapi.Status(err) == http.StatusNotFound }

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
