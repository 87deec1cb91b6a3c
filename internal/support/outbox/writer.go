package outbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	// stallTime is how long one write may take before its reader counts as stalled.
	stallTime = 10 * time.Second
	// closeTime is what the backlog gets when a daemon stops.
	closeTime = 2 * time.Second
)

// ErrStalled says that a writer's reader has stopped reading.
var ErrStalled = errors.New("its reader has stalled")

// Writer writes to a reader that may be slow, stalled or gone, and never makes its caller wait.
// Its fields must be set before the first write. The caller must Close or Drain it.
type Writer struct {
	// Log is told what the writer suffers. It may write to this very writer.
	Log hclog.Logger
	// KeepAll lifts the bound on the backlog, for a command whose output is bounded by its input.
	KeepAll bool

	name string
	to   io.Writer
	// notes takes lines to Log, which may have the same reader, or be in the middle of a call to Write.
	writes, notes Outbox
	// waiting counts the entries in the backlog, and lost all that were dropped or could not be written.
	waiting, lost atomic.Int64
	// untold counts the dropped entries that Log has not been given a count of.
	untold atomic.Int64
	// failures counts the writes that have failed in a row. It belongs to the goroutine of writes.
	failures int
}

// NewWriter returns a writer to a reader. name says in the log what suffers.
func NewWriter(name string, to io.Writer, log hclog.Logger) *Writer {
	w := &Writer{Log: log, name: name, to: to}
	w.writes.Resumed = func(refused int) {
		w.untold.Add(-int64(refused))
		w.note(hclog.Error, name+" is being read again, and has a gap", "dropped", refused)
	}
	return w
}

// Write queues a copy of one entry, and never fails.
func (w *Writer) Write(entry []byte) (int, error) {
	w.Post(bytes.Clone(entry), func() {})
	return len(entry), nil
}

// Post queues an entry. lost is called, perhaps at once, if the entry is dropped or its write fails.
func (w *Writer) Post(entry []byte, lost func()) {
	w.waiting.Add(1)
	write := func() { w.write(entry, lost) }
	if w.KeepAll {
		w.writes.Post(write)
		return
	}
	if w.writes.Offer(len(entry), write) {
		return
	}
	w.waiting.Add(-1)
	w.lost.Add(1)
	untold := w.untold.Add(1)
	if untold == 1 {
		w.note(hclog.Error, w.name+" is not being read; entries are dropped from it")
	}
	lost()
}

// Lost returns how many entries have been dropped, or could not be written.
func (w *Writer) Lost() int64 { return w.lost.Load() }

func (w *Writer) write(entry []byte, lost func()) {
	defer w.waiting.Add(-1)
	alarm := time.AfterFunc(stallTime, func() { w.note(hclog.Warn, w.name+" has stalled; entries wait for its reader") })
	_, err := w.to.Write(entry)
	alarm.Stop()
	if err == nil {
		if w.failures > 0 {
			w.note(hclog.Error, w.name+" can be written again, and has a gap", "lost", w.failures)
		}
		w.failures = 0
		return
	}
	w.lost.Add(1)
	lost()
	w.failures++
	if w.failures == 1 {
		w.note(hclog.Error, "cannot write "+w.name, "error", err)
	}
}

func (w *Writer) note(level hclog.Level, message string, args ...any) {
	w.notes.Offer(len(message), func() { w.Log.Log(level, message, args...) })
}

// Drain waits for the backlog for as long as it shrinks, or until ctx ends.
func (w *Writer) Drain(ctx context.Context) error {
	defer w.notes.FlushWithin(closeTime)
	for {
		before := w.waiting.Load()
		patient, cancel := context.WithTimeout(ctx, stallTime)
		err := w.writes.Flush(patient)
		cancel()
		if err == nil {
			return nil
		}
		if waiting := w.waiting.Load(); waiting > 0 && (waiting == before || ctx.Err() != nil) {
			return fmt.Errorf("%s lacks %d entries: %w", w.name, waiting+w.untold.Load(), ErrStalled)
		}
	}
}

// Close gives the backlog a short time, and logs what is left.
func (w *Writer) Close() { w.CloseWithin(closeTime) }

// CloseWithin is Close with the caller's limit.
func (w *Writer) CloseWithin(limit time.Duration) {
	isWritten := w.writes.FlushWithin(limit)
	if !isWritten {
		w.note(hclog.Error, w.name+" is incomplete", "lost", w.waiting.Load()+w.untold.Load(), "error", ErrStalled)
	}
	w.notes.FlushWithin(limit)
	if isWritten {
		w.writes.FlushWithin(limit) // the notes may have come here
	}
}
