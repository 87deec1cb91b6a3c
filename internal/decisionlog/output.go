package decisionlog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/support/outbox"
)

const (
	// maxBacklog is how many bytes may wait for a reader.
	maxBacklog = 32 << 20
	// stallTime is how long one write may take before its reader counts as stalled.
	stallTime = 10 * time.Second
	// closeTime is what the backlog gets when a daemon stops.
	closeTime = 2 * time.Second
)

// ErrStalled says that an output's reader has stopped reading.
var ErrStalled = errors.New("its reader has stalled")

// Output writes to a reader that may be slow or stalled, and never makes its caller wait.
type Output struct {
	// Name says in the process log what suffers.
	Name string
	To   io.Writer
	Log  hclog.Logger
	// KeepAll lifts the bound on the backlog, for a command whose output is bounded by its input.
	KeepAll bool

	// notes takes lines to the process log, which may have the same reader.
	writes, notes outbox.Outbox
	// backlog is the bytes that wait, and waiting the entries.
	backlog, waiting atomic.Int64
	// dropped counts the entries dropped since the backlog was last empty.
	dropped atomic.Int64
	// failing belongs to the goroutine of writes.
	failing bool
}

// Post queues an entry. lost is called, perhaps at once, if the entry is dropped or its write fails.
func (o *Output) Post(entry []byte, lost func()) {
	if !o.KeepAll && o.backlog.Load() > maxBacklog {
		dropped := o.dropped.Add(1)
		if dropped == 1 {
			o.note(hclog.Error, o.Name+" is not being read; decisions are dropped from it")
		}
		lost()
		return
	}
	o.backlog.Add(int64(len(entry)))
	o.waiting.Add(1)
	o.writes.Post(func() { o.write(entry, lost) })
}

func (o *Output) write(entry []byte, lost func()) {
	alarm := time.AfterFunc(stallTime, func() { o.note(hclog.Warn, o.Name+" has stalled; decisions wait for its reader") })
	_, err := o.To.Write(entry)
	alarm.Stop()
	if err != nil {
		lost()
		if !o.failing {
			o.note(hclog.Error, "cannot write "+o.Name, "error", err)
		}
	}
	o.failing = err != nil

	o.backlog.Add(-int64(len(entry)))
	waiting := o.waiting.Add(-1)
	if waiting == 0 && o.dropped.Load() > 0 {
		o.note(hclog.Warn, o.Name+" has caught up", "dropped", o.dropped.Swap(0))
	}
}

func (o *Output) note(level hclog.Level, message string, args ...any) {
	o.notes.Post(func() { o.Log.Log(level, message, args...) })
}

// Drain waits for the backlog for as long as it shrinks, or until ctx ends.
func (o *Output) Drain(ctx context.Context) error {
	defer flush(context.WithoutCancel(ctx), &o.notes, closeTime)
	for {
		before := o.waiting.Load()
		if flush(ctx, &o.writes, stallTime) {
			return nil
		}
		if waiting := o.waiting.Load(); waiting > 0 && (waiting == before || ctx.Err() != nil) {
			return fmt.Errorf("%s lacks %d decisions: %w", o.Name, waiting+o.dropped.Load(), ErrStalled)
		}
	}
}

// Close gives the backlog a short time, and logs what is left.
func (o *Output) Close() { o.CloseWithin(closeTime) }

// CloseWithin is Close with the caller's limit.
func (o *Output) CloseWithin(limit time.Duration) {
	if !flush(context.Background(), &o.writes, limit) {
		o.note(hclog.Error, o.Name+" is incomplete", "lost", o.waiting.Load()+o.dropped.Load(), "error", ErrStalled)
	}
	flush(context.Background(), &o.notes, limit)
}

// flush reports whether a box has done its work in time.
func flush(ctx context.Context, box *outbox.Outbox, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return box.Flush(ctx) == nil
}
