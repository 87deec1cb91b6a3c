package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/credential"
	"github.com/policy-registrar/registrar/internal/support/outbox"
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

	all    []*watch
	cancel context.CancelFunc
}

type watch struct {
	Settings
	deliver receiver
	queue   outbox.Outbox
	count   Counter
	log     hclog.Logger
	// ctx ends when the watch has had its time to stop.
	ctx context.Context
	// unsent counts the events in the queue, and the one under way.
	unsent atomic.Int64
	// overflowing belongs to offer, and failing to send. Each keeps the log to one line a spell.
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
		ws.all = append(ws.all, &watch{Settings: s, deliver: deliver, count: count, log: log.With("watch", s.Name)})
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
		w.ctx = ctx
	}
}

// Flush waits until the events so far have been sent, or ctx ends.
func (ws *Watches) Flush(ctx context.Context) {
	for _, w := range ws.all {
		_ = w.queue.Flush(ctx) // what is left is counted when the watch stops
	}
}

func (ws *Watches) stop(limit time.Duration) {
	if len(ws.all) == 0 {
		return
	}
	defer time.AfterFunc(limit, ws.cancel).Stop()
	ws.Flush(context.Background())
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
	e.Watch = w.Name
	body, _ := json.Marshal(e) // strings and a time
	kind, id := e.Kind, e.ID
	ahead := w.unsent.Add(1) - 1 // one of them is under way, and does not count as waiting
	w.overflowing = w.overflowing && ahead > 1
	if ahead <= int64(w.Queue) && w.queue.Offer(len(body), func() { w.send(kind, id, body) }) {
		return
	}
	w.unsent.Add(-1)
	w.count(w.Name, dropped, 1)
	if !w.overflowing {
		w.log.Error("a watch's queue is full; new events are dropped", "queue", w.Queue)
	}
	w.overflowing = true
}

func (w *watch) send(kind, id string, body []byte) {
	defer w.unsent.Add(-1)
	err := w.deliverWithRetries(w.ctx, body)
	if err == nil {
		w.count(w.Name, delivered, 1)
	} else {
		w.count(w.Name, failed, 1)
	}
	if err != nil && !w.failing {
		w.log.Error("a watch's receiver fails; events are being lost", "event", kind, "id", id, "error", err)
	}
	w.failing = err != nil
}

func (w *watch) deliverWithRetries(ctx context.Context, body []byte) error {
	for try := 0; ; try++ {
		attempt, cancel := context.WithTimeout(ctx, w.Timeout)
		err := w.deliver(attempt, body)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("it did not finish within its timeout of %s; if it needs longer, set timeout in its watch block", w.Timeout)
		}
		if err == nil || errors.Is(err, errFinal) || try == w.Retries {
			return err
		}
		if !backoff.Sleep(ctx, retry.After(try+1)) {
			return err
		}
	}
}
