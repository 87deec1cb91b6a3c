// Package decisionlog keeps the record of what was decided, for `apply`, `run` and `dev`.
// If its reader stalls, nothing but the record suffers.
package decisionlog

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/replay"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/outbox"
)

// Stdout is the path that stands for standard output.
const Stdout = "-"

// Log writes one JSON line for each decision that is new, or has changed in itself or in its outcome.
// The caller must Close or Drain it.
type Log struct {
	*outbox.Writer
	// isOff is set if there is no log at all.
	isOff bool

	mu   sync.Mutex
	last memory
}

// New checks that path can be written. "" is no log at all. The log is usable even after an error.
func New(path string, stdout io.Writer, log hclog.Logger) (*Log, error) {
	const name = "the decision log"
	if path == "" || path == Stdout {
		return &Log{Writer: outbox.NewWriter(name, stdout, log), isOff: path == ""}, nil
	}
	return &Log{Writer: outbox.NewWriter(name, file(path), log)}, file(path).check()
}

// Observer returns what feeds the log from an engine. It never waits for the reader.
func (l *Log) Observer() model.Observer {
	if l.isOff {
		return model.Observer{}
	}
	return model.Observer{Decision: l.decided, Write: l.wrote, Status: l.statusChanged}
}

func (l *Log) decided(source model.SourceInfo, d model.Decision) {
	key, digest := serviceKey{source.Name, d.ScopedID()}, digestOf(d)
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := l.last.get(key); last != nil && last.digest == digest && !last.lost.Load() {
		return
	}
	e := &entry{key: key, digest: digest}
	if d.Verdict == model.Allow && d.Result == nil {
		e.allowed = &d
	}
	l.last.put(e)
	l.post(e, d)
}

// digestOf tells apart the decisions that deserve a line each. Of the request only the caller counts, and a new
// token with the same rights is the same caller. A repeated call has another previous version, and is no news.
func digestOf(d model.Decision) [sha256.Size]byte {
	var caller model.Caller
	if d.Request != nil && d.Request.Caller != nil {
		caller = *d.Request.Caller
	}
	if caller.Token != nil {
		caller.Token = new(*caller.Token)
		caller.Token.AccessorID = ""
	}
	d.Service = d.Service.Redacted()
	return sha256.Sum256(append(jsontree.Raw(d), jsontree.Raw(caller)...))
}

// wrote has no source to go by. Of the sources that declare an ID, the one that writes it is not obstructed.
func (l *Log) wrote(action model.Action, _ time.Duration) {
	if action.Op == model.OpDeregister {
		return
	}
	result := model.Result{Outcome: model.Written}
	if action.Unsure {
		result = model.Result{Outcome: model.MaybeWritten, Reason: action.Error}
	} else if action.Error != "" {
		result = model.Result{Outcome: model.NotWritten, Reason: action.Error}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.last.byID[action.ScopedID()] {
		if !e.obstructed {
			l.amend(e, result)
		}
	}
}

func (l *Log) statusChanged(s model.Status) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.last.get(serviceKey{s.Source, s.ScopedID()})
	if e == nil {
		return
	}
	e.obstructed = s.State == model.StateConflict || s.State == model.StateRetained || s.Entry == nil
	switch s.State {
	case model.StateGone:
		l.last.remove(e.key)
	case model.StateConflict, model.StateRetained:
		l.amend(e, model.Result{Outcome: model.NotWritten, Reason: s.Reason})
	case model.StateSynced:
		l.amend(e, model.Result{Outcome: model.Written})
	}
}

// amend logs an engine's allow again if its outcome is not what the log so far implies. An engine
// reports a decision before it writes, so a line without a result stands for a write that succeeds.
func (l *Log) amend(e *entry, result model.Result) {
	if e.allowed == nil || result.Outcome == cmp.Or(e.outcome, model.Written) {
		return
	}
	e.outcome = result.Outcome
	d := *e.allowed
	d.Result = &result
	l.post(e, d)
}

func (l *Log) post(e *entry, d model.Decision) {
	line := jsontree.Raw(replay.NewRecord(time.Now(), e.key.source, d))
	l.Post(append(line, '\n'), func() { e.lost.Store(true) })
}

// file is opened for each write, so that it can be rotated by renaming it.
type file string

func (path file) Write(line []byte) (int, error) {
	f, err := os.OpenFile(string(path), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	n, err := f.Write(line)
	return n, errors.Join(err, f.Close())
}

// check gives the benefit of the doubt to a file that does not open in time, such as a FIFO with no reader yet.
func (path file) check() error {
	result := make(chan error, 1)
	go func() {
		_, err := path.Write(nil)
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-time.After(time.Second):
		return nil
	}
}
