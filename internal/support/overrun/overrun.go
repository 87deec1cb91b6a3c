// Package overrun lets a caller go on without a call that ignores its context. Go cannot stop a
// goroutine, so such a call is abandoned, and counted until it ends.
package overrun

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// grace is how long code that heeds its context gets to notice the end.
	grace = 100 * time.Millisecond
	// limit is how many abandoned calls stop further calls to the same code.
	limit = 4
)

// Code identifies what is called. Calls to other code are never refused on its account.
type Code struct{ Name, Digest string }

var (
	mu sync.Mutex
	// abandoned has the input of each call that nobody waits for, and that still runs. Those use the CPU
	// and memory of the whole process, so they are not counted by a caller that a reload replaces.
	abandoned = map[Code][]string{}

	errExited = errors.New("it ended without an answer")
)

// Call returns the result of f, or a panic in it as an error. If ctx ends and f goes on, Call
// returns the context's error, so f must write nothing that its caller still uses.
//
// It refuses to start f while the same code still runs on the same input, or has too many
// abandoned calls. input identifies the input, and is called only after an overrun.
func Call[T any](ctx context.Context, code Code, input func() string, f func() (T, error)) (T, error) {
	var none, value T
	if err := refusal(code, input); err != nil {
		return none, err
	}
	err, done := errExited, make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("it panicked: %v", cause)
			}
		}()
		growStack()
		value, err = f()
	}()
	select {
	case <-done:
		return value, err
	case <-ctx.Done():
	}
	select {
	case <-done:
		return value, err
	case <-time.After(grace):
		abandon(code, input(), done)
		return none, ctx.Err()
	}
}

// growStack gives a new goroutine in one step the stack that Rego needs. Go would otherwise
// double and copy it several times in mid-evaluation.
//
//go:noinline
func growStack() {
	var frame [100 << 10]byte
	runtime.KeepAlive(&frame)
}

func refusal(code Code, input func() string) error {
	mu.Lock()
	running := slices.Clone(abandoned[code])
	mu.Unlock()
	switch {
	case len(running) >= limit:
		return fmt.Errorf("it is not called while %d earlier calls run on past their timeout; "+
			"fix it, and restart to end them", len(running))
	case len(running) > 0 && slices.Contains(running, input()):
		return errors.New("it is not called while an earlier call on the same input runs on past its timeout; " +
			"fix it, and restart to end that call")
	}
	return nil
}

// abandon counts a call until it is done.
func abandon(code Code, input string, done <-chan struct{}) {
	mu.Lock()
	defer mu.Unlock()
	abandoned[code] = append(abandoned[code], input)
	go func() {
		<-done
		mu.Lock()
		defer mu.Unlock()
		i := slices.Index(abandoned[code], input)
		abandoned[code] = slices.Delete(abandoned[code], i, i+1)
		if len(abandoned[code]) == 0 {
			delete(abandoned, code)
		}
	}()
}
