package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/credential"
)

// drainTime is how long queued events get when a reload replaces their watch.
const drainTime = 2 * time.Second

var retry = backoff.Policy{First: time.Second, Limit: 30 * time.Second}

// The ways in which an event ends.
const delivered, failed, dropped = "delivered", "failed", "dropped"

// Settings are one watch block. It has a URL or a Command.
type Settings struct {
	Name string
	// Events are kinds, and Services patterns for a name or an ID. Empty means all.
	Events, Services []string

	URL               string
	TokenFile, CAFile string
	Command           []string
	// Dir is where Command runs.
	Dir string

	Timeout        time.Duration
	Retries, Queue int
}

// Counter counts the events of a watch that ended in one way.
type Counter func(watch, result string, n int)

// Watches are the watches of one configuration.
type Watches struct {
	// Credentials are the files that the watches follow.
	Credentials []credential.Rotator

	all     []*watch
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

type watch struct {
	Settings
	deliver receiver
	queue   chan event
	count   Counter
	log     hclog.Logger
	// unsent counts the events in the queue, and the one under way.
	unsent atomic.Int64
	// overflowing belongs to offer, and failing to run. Each keeps the log to one line a spell.
	overflowing, failing bool
}

// Prepare does all that can fail, and starts nothing.
func Prepare(settings []Settings, count Counter, log hclog.Logger) (*Watches, error) {
	ws := &Watches{}
	for _, s := range settings {
		deliver, files, err := newReceiver(s)
		if err != nil {
			return nil, fmt.Errorf("watch %q: %w", s.Name, err)
		}
		ws.all = append(ws.all, &watch{Settings: s, deliver: deliver, queue: make(chan event, s.Queue), count: count, log: log.With("watch", s.Name)})
		ws.Credentials = append(ws.Credentials, files...)
	}
	return ws, nil
}

func (ws *Watches) start() {
	var ctx context.Context
	ctx, ws.cancel = context.WithCancel(context.Background())
	for _, w := range ws.all {
		for _, result := range []string{delivered, failed, dropped} {
			w.count(w.Name, result, 0)
		}
		ws.workers.Go(func() { w.run(ctx) })
	}
}

// Flush waits until no event is waiting or under way, or ctx ends.
func (ws *Watches) Flush(ctx context.Context) {
	isBusy := func(w *watch) bool { return w.unsent.Load() > 0 }
	for ctx.Err() == nil && slices.ContainsFunc(ws.all, isBusy) {
		backoff.Sleep(ctx, 10*time.Millisecond)
	}
}

func (ws *Watches) stop(limit time.Duration) {
	if len(ws.all) == 0 {
		return
	}
	for _, w := range ws.all {
		close(w.queue)
	}
	defer time.AfterFunc(limit, ws.cancel).Stop()
	ws.workers.Wait()
	ws.cancel()
}

func (w *watch) offer(e event) {
	matches := func(pattern string) bool {
		byName, _ := path.Match(pattern, e.Name)
		byID, _ := path.Match(pattern, e.ID)
		return byName || byID
	}
	if len(w.Events) > 0 && !slices.Contains(w.Events, e.Kind) || len(w.Services) > 0 && !slices.ContainsFunc(w.Services, matches) {
		return
	}
	w.overflowing = w.overflowing && len(w.queue) > 0
	e.Watch = w.Name
	select {
	case w.queue <- e:
		w.unsent.Add(1)
	default:
		w.count(w.Name, dropped, 1)
		if !w.overflowing {
			w.log.Error("a watch's queue is full; new events are dropped", "queue", w.Queue)
		}
		w.overflowing = true
	}
}

// run delivers events one at a time, in order.
func (w *watch) run(ctx context.Context) {
	for e := range w.queue {
		body, _ := json.Marshal(e) // strings and a time
		err := w.deliverWithRetries(ctx, body)
		if err == nil {
			w.count(w.Name, delivered, 1)
		} else {
			w.count(w.Name, failed, 1)
		}
		if err != nil && !w.failing {
			w.log.Error("a watch's receiver fails; events are being lost", "event", e.Kind, "id", e.ID, "error", err)
		}
		w.failing = err != nil
		w.unsent.Add(-1)
	}
}

func (w *watch) deliverWithRetries(ctx context.Context, body []byte) error {
	for try := 0; ; try++ {
		attempt, cancel := context.WithTimeout(ctx, w.Timeout)
		err := w.deliver(attempt, body)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("it did not finish within its timeout of %s", w.Timeout)
		}
		if err == nil || errors.Is(err, errFinal) || try == w.Retries {
			return err
		}
		if !backoff.Sleep(ctx, retry.After(try+1)) {
			return err
		}
	}
}
