package decisionlog_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/decisionlog"
	"github.com/policy-registrar/registrar/internal/support/outbox"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// reader counts lines, and calls wait before each.
type reader struct {
	wait  func()
	lines int
}

func (r *reader) Write(line []byte) (int, error) {
	r.wait()
	r.lines++
	return len(line), nil
}

func open(t *testing.T, r *reader) (*decisionlog.Log, *bytes.Buffer) {
	var notes bytes.Buffer
	l, err := decisionlog.New("-", r, hclog.New(&hclog.LoggerOptions{Output: &notes}))
	testenv.Must(t, err)
	return l, &notes
}

// decide makes 40 decisions of 1 MiB each.
func decide(l *decisionlog.Log) {
	for i := range 40 {
		l.Observer().Decision(model.SourceInfo{}, model.Decision{ID: fmt.Sprint(i), Origin: strings.Repeat("x", 1<<20)})
	}
}

func TestAStalledReaderCostsOnlyLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resume := make(chan struct{})
		r := &reader{wait: func() { <-resume }}
		l, notes := open(t, r)
		decide(l)
		if err := l.Drain(t.Context()); !errors.Is(err, outbox.ErrStalled) {
			t.Errorf("Drain gave %v", err)
		}
		l.Close()
		close(resume)
		synctest.Wait()
		l.Close()
		testenv.WantText(t, notes.String(), "entries are dropped", "has stalled", "lost=40", "dropped=8")
		decide(l)
		l.Close()
		if l.Lost() != 8 || r.lines != 40 {
			t.Errorf("%d were lost, and %d written in the end", l.Lost(), r.lines)
		}
	})
}

func TestASlowReaderLosesNothingOfAJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &reader{wait: func() { time.Sleep(3 * time.Second) }} // virtual
		l, notes := open(t, r)
		l.KeepAll = true
		decide(l)
		testenv.Must(t, l.Drain(t.Context()))
		if r.lines != 40 || notes.Len() > 0 {
			t.Errorf("%d were written: %s", r.lines, notes)
		}
	})
}
