package fleet

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

const (
	// A member looks at its refusals when a status changes, but rests at least lookPause between two looks, and
	// lookRestFactor times as long as a look took. lookPeriod is for what changes by time alone.
	lookPause, lookRestFactor, lookPeriod = 500 * time.Millisecond, 20, 15 * time.Second
	// rereadPeriod is how soon a member notices that its value is gone, or that its token has got the right.
	rereadPeriod = time.Minute
	// A process that has just started may not know all its refusals yet. It takes none off its list for
	// minSettleTime, and for up to maxSettleTime while it is not ready.
	minSettleTime, maxSettleTime = 5 * time.Second, time.Minute

	// A member may write writeBurst times in a row, and then once in each period. A service that is not listed yet
	// has an allowance of its own, so that it does not wait behind another's churn.
	writeBurst, newNamePeriod, otherChangePeriod = 10, 5 * time.Second, 30 * time.Second
)

// allowance is a token bucket, kept as the time at which it is full again.
type allowance struct{ fullAt time.Time }

// take uses a write up, or says how long it is until there is one.
func (a *allowance) take(now time.Time, period time.Duration) (wait time.Duration) {
	fullAt := later(a.fullAt, now).Add(period)
	if wait = fullAt.Sub(now) - writeBurst*period; wait > 0 {
		return wait
	}
	a.fullAt = fullAt
	return 0
}

// refusalsWriter keeps a member's value in KV like what its process knows.
type refusalsWriter struct {
	*Member
	began time.Time
	// stored is what KV had at readAt, or got since. Its Changed is zero if that is no list of this member.
	stored                 Refusals
	readAt                 time.Time
	forNewNames, forOthers allowance
}

// StatusChanged tells the member that its refusals may have changed. It never blocks.
func (m *Member) StatusChanged() { signal(m.statusChanges) }

// publishRefusals returns once ctx has ended. A failure is no problem of the member, since no service depends on the list.
func (m *Member) publishRefusals(ctx context.Context) {
	w := &refusalsWriter{Member: m, began: time.Now()}
	for failures := 0; ; {
		pause, due, err := w.sync(ctx)
		if ctx.Err() != nil {
			return
		}
		isForbidden := consulapi.Status(err) == http.StatusForbidden
		switch {
		case isForbidden:
			m.noteMayNotPublish(true)
			pause = rereadPeriod
		case err != nil:
			if failures == 0 {
				m.Log.Warn("the refusals cannot be published just now", "error", redact.Text(err.Error()))
			}
			failures++
			pause = writeRetry.After(failures)
		default:
			failures = 0
		}
		if !backoff.Sleep(ctx, pause) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-m.statusChanges:
		case <-m.disturbances:
			w.readAt = time.Time{}
		case <-time.After(due - pause):
		}
	}
}

// sync writes the list if it has changed. It says how soon the next call may come, and how soon it must.
func (w *refusalsWriter) sync(ctx context.Context) (pause, due time.Duration, _ error) {
	if err := w.reread(ctx); err != nil {
		return 0, 0, err
	}
	now := time.Now()
	current, isComplete := w.Refusals()
	next := w.stored.next(current, now, w.ReportSize)
	pause = min(max(lookPause, lookRestFactor*time.Since(now)), lookPeriod) // the process may have been frozen meanwhile

	allowed, period := &w.forOthers, otherChangePeriod
	switch age := now.Sub(w.began); {
	case next.addsNameTo(w.stored):
		allowed, period = &w.forNewNames, newNamePeriod
	case !w.stored.Changed.IsZero() && next.isLike(w.stored):
		w.noteMayNotPublish(false)
		return pause, lookPeriod, nil
	case age < minSettleTime, !isComplete && age < maxSettleTime:
		return pause, pause, nil
	}
	if wait := allowed.take(now, period); wait > 0 {
		return pause, wait, nil
	}
	return pause, lookPeriod, w.write(ctx, next)
}

// reread reads the stored value if that is due, or if the node has a new name.
func (w *refusalsWriter) reread(ctx context.Context) error {
	w.mu.Lock()
	node := w.node
	w.mu.Unlock()
	if node == w.stored.Node && time.Since(w.readAt) < rereadPeriod {
		return nil
	}
	entry, err := w.KV.Get(ctx, w.RefusalsKey(Name(node, w.Owner)))
	if err != nil {
		return err
	}
	w.stored, w.readAt = w.decodeRefusals(entry), time.Now()
	w.stored.Node, w.stored.Owner, w.stored.Unreadable = node, w.Owner, ""
	return nil
}

func (w *refusalsWriter) write(ctx context.Context, list Refusals) error {
	list.Changed = time.Now().UTC().Truncate(time.Second)
	value, _ := json.Marshal(storedRefusals{format, list}) // strings, numbers and times
	if err := w.KV.Put(ctx, "kv/"+w.RefusalsKey(list.Member()), nil, json.RawMessage(value), new(bool)); err != nil {
		w.readAt = time.Time{} // it may have been written
		return err
	}
	w.stored = list
	w.noteMayNotPublish(false)
	return nil
}

// noteMayNotPublish logs a change once, and puts it in the member's registration.
func (m *Member) noteMayNotPublish(isForbidden bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if isForbidden == m.mayNotPublish {
		return
	}
	m.mayNotPublish = isForbidden
	signal(m.news)
	if isForbidden {
		m.Log.Warn("the token may not publish this member's refusals, so `registrar why` elsewhere cannot show them; add " +
			m.refusalsRules(NodeKey(m.node).Node))
	} else {
		m.Log.Info("this member's refusals are published again")
	}
}
