package outbox

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
)

func TestAStalledOutboxRefusesAndThenCatchesUpInOrder(t *testing.T) {
	var accepted, ran, told []int
	o, release := Outbox{Resumed: func(refused int) { told = append(told, refused) }}, make(chan struct{})
	o.Post(func() { <-release })
	for i := range 5 {
		if o.Offer(MaxBytes/3, func() { ran = append(ran, i) }) {
			accepted = append(accepted, i)
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if o.Flush(ended) == nil {
		t.Error("a stalled outbox was flushed")
	}
	close(release)
	err := o.Flush(t.Context())
	if err != nil || !slices.Equal(accepted, []int{0, 1, 2}) || !slices.Equal(ran, accepted) || !slices.Equal(told, []int{2}) {
		t.Errorf("accepted %v, ran %v and told of %v: %v", accepted, ran, told, err)
	}
}

// reader calls before at each write, and keeps the start of those that it does not fail.
type reader struct {
	before func() error
	text   bytes.Buffer
}

func (r *reader) Write(entry []byte) (int, error) {
	if err := r.before(); err != nil {
		return 0, err
	}
	return r.text.Write(entry[:min(len(entry), 150)])
}

func logTo(r *reader) *Writer {
	w := NewWriter("the log", r, nil)
	w.Log = hclog.New(&hclog.LoggerOptions{Output: w})
	return w
}

func TestALogTellsOfItsOwnGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resume := make(chan struct{})
		r := &reader{before: func() error { <-resume; return nil }}
		w := logTo(r)
		for range 40 {
			w.Log.Info(strings.Repeat("x", 1<<20))
		}
		time.Sleep(time.Minute) // virtual
		start := time.Now()
		w.Close()
		if took := time.Since(start); took > 0 {
			t.Errorf("a reader that stalled long ago held up the stop for %s", took)
		}
		close(resume)
		synctest.Wait()
		w.Close()
		// Beside 8 lines, the log has lost its three notes of the stall.
		if !strings.Contains(r.text.String(), "has a gap: dropped=11") || w.Lost() != 11 {
			t.Errorf("it counts %d as lost, and says: %s", w.Lost(), &r.text)
		}
	})
}

func TestALogThatCannotBeWrittenDoesNotSpin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure := errors.New("the disk is full")
		r := &reader{before: func() error { return failure }}
		w := logTo(r)
		w.Log.Info("first")
		synctest.Wait()
		failure = nil
		w.Log.Info("second")
		w.Close()
		if !strings.Contains(r.text.String(), "has a gap: lost=2") || w.Lost() != 2 {
			t.Errorf("it counts %d as lost, and says: %s", w.Lost(), &r.text)
		}
	})
}
