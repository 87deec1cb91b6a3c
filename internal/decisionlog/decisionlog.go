// Package decisionlog keeps the record of what was decided, for `apply` and `run`.
package decisionlog

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"io"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
)

// Log writes one JSON line for each decision that is new or has changed.
type Log struct {
	path   string
	stdout io.Writer
	log    hclog.Logger

	mu sync.Mutex
	// last holds a digest of each service's latest line.
	last    map[[2]string][sha256.Size]byte
	failing bool
}

// New checks that path can be written. "-" is stdout, and "" no log at all.
func New(path string, stdout io.Writer, log hclog.Logger) (*Log, error) {
	l := &Log{path: path, stdout: stdout, log: log, last: map[[2]string][sha256.Size]byte{}}
	if path == "" {
		return l, nil
	}
	return l, l.append(nil)
}

// Observer returns what feeds the log from an engine.
func (l *Log) Observer() core.Observer {
	if l.path == "" {
		return core.Observer{}
	}
	return core.Observer{Decision: l.record, Status: func(s core.Status) {
		if s.State == core.StateGone {
			l.mu.Lock()
			defer l.mu.Unlock()
			delete(l.last, [2]string{s.Source, s.ID})
		}
	}}
}

func (l *Log) record(source core.SourceInfo, d core.Decision) {
	d.Service = d.Service.Redacted()
	content, _ := json.Marshal(d) // the chain has marshalled it before
	key, digest := [2]string{source.Name, d.ID}, sha256.Sum256(content)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last[key] == digest {
		return
	}
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(struct {
		Format int       `json:"format"`
		Time   time.Time `json:"time"`
		Source string    `json:"source"`
		Hooks  string    `json:"hooks"`
		core.Decision
	}{1, time.Now().UTC(), source.Name, d.Hooks, d})
	if err == nil {
		err = l.append(line.Bytes())
	}
	if err == nil {
		l.last[key] = digest
	} else if !l.failing {
		l.log.Error("cannot write the decision log", "error", err)
	}
	l.failing = err != nil
}

// append opens the file each time, so that it can be rotated by renaming it.
func (l *Log) append(line []byte) error {
	if l.path == "-" {
		_, err := l.stdout.Write(line)
		return err
	}
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if _, err := file.Write(line); err != nil {
		_ = file.Close()
		return err
	}
	return file.Close()
}
