// Package decisionlog keeps the record of what was decided, for `apply`, `run` and `dev`.
// If its reader stalls, nothing but the record suffers.
package decisionlog

import (
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// Stdout is the path that stands for standard output.
const Stdout = "-"

// Log writes one JSON line for each decision that is new or has changed.
// The caller must Close or Drain it.
type Log struct {
	Output
	// Lost, if set before the first decision, is called for each one that is not written.
	Lost func()

	mu sync.Mutex
	// last holds a digest of each service's latest line.
	last map[serviceKey][sha256.Size]byte
}

type serviceKey struct{ source, id string }

// New checks that path can be written. "" is no log at all. The log is usable even after an error.
func New(path string, stdout io.Writer, log hclog.Logger) (*Log, error) {
	l := &Log{Output: Output{Name: "the decision log", Log: log}, Lost: func() {}, last: map[serviceKey][sha256.Size]byte{}}
	switch path {
	case "":
		return l, nil
	case Stdout:
		l.To = stdout
		return l, nil
	}
	l.To = file(path)
	return l, file(path).check()
}

// Observer returns what feeds the log from an engine. It never waits for the reader.
func (l *Log) Observer() core.Observer {
	if l.To == nil {
		return core.Observer{}
	}
	return core.Observer{Decision: l.record, Status: func(s core.Status) {
		if s.State == core.StateGone {
			l.forget(serviceKey{s.Source, s.ID})
		}
	}}
}

func (l *Log) record(source core.SourceInfo, d core.Decision) {
	d.Service = d.Service.Redacted()
	key := serviceKey{source.Name, d.ID}
	if !l.remember(key, sha256.Sum256(jsontree.Raw(d))) {
		return
	}
	line := jsontree.Raw(struct {
		Format int       `json:"format"`
		Time   time.Time `json:"time"`
		Source string    `json:"source"`
		Hooks  string    `json:"hooks"`
		core.Decision
	}{1, time.Now().UTC(), source.Name, d.Hooks, d})
	l.Post(append(line, '\n'), func() {
		l.forget(key)
		l.Lost()
	})
}

func (l *Log) remember(key serviceKey, digest [sha256.Size]byte) (isNew bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	isNew = l.last[key] != digest
	l.last[key] = digest
	return isNew
}

// forget lets a service's next decision be logged, even if it is the same.
func (l *Log) forget(key serviceKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.last, key)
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
