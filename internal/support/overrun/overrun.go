// Package overrun lets a job go on without a call that ignores its context.
//
// Go cannot stop a goroutine, and one for each call would slow a decision by half. So a whole
// job runs on one goroutine, and if a call overruns, that goroutine is abandoned to it. The
// job then starts again on another, where its calls so far return their recorded results.
package overrun

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

// grace is how long code that heeds its context gets to notice the end.
const grace = 100 * time.Millisecond

// usualCalls is enough for most jobs, so that the list of their results need not grow.
const usualCalls = 16

// Job is one use of [Do]. It belongs to the goroutine that is not abandoned.
type Job struct {
	run     func()
	results []result
	// calls counts the calls since the last start, and reached the most of any start.
	calls, reached int
	repeating      bool
}

type result struct {
	value any
	err   error
}

// Do returns the result of work, or repeats its panic. Given the same results, work must
// make the same calls in the same order, and each start must build its own mutable state.
func Do[T any](work func(*Job) T) T {
	var value T
	job := Job{results: make([]result, 0, usualCalls)}
	panicked := make(chan any, 1)
	job.run = func() {
		defer func() {
			if r := recover(); r != nil {
				panicked <- r
			}
		}()
		growStack()
		value = work(&job)
		close(panicked)
	}
	go job.run()
	if r := <-panicked; r != nil {
		panic(r)
	}
	return value
}

// growStack gives a new goroutine in one step the stack that Rego needs. Go would otherwise
// double and copy it several times in mid-evaluation, which adds a tenth to a decision.
//
//go:noinline
func growStack() {
	var frame [100 << 10]byte
	runtime.KeepAlive(&frame)
}

// Repeating reports whether an earlier start has had the result of the latest call, and acted on it.
func (j *Job) Repeating() bool { return j.repeating }

// Call returns the result of f, or a panic in it as an error. If ctx ends and f goes on,
// the job gets the context's error.
//
// It refuses to start f while the same code still runs on the same input, or has too many
// abandoned calls. input identifies the input, and is called only after an overrun.
func Call[T any](ctx context.Context, j *Job, code Code, input func() string, f func() (T, error)) (T, error) {
	r := j.next(func() result {
		if err := refusal(code, input); err != nil {
			return result{err: err}
		}
		return j.watch(ctx, code, input, func() (any, error) { return f() })
	})
	value, _ := r.value.(T)
	return value, r.err
}

// Once is for a step that ends by itself, but may not give the same result twice. Only the first
// start that gets this far calls f; later ones get its error.
func (j *Job) Once(f func() error) error {
	return j.next(func() result { return result{err: f()} }).err
}

// next returns the recorded result of the job's next call, which it first gets from call if there is none.
func (j *Job) next(call func() result) result {
	if j.calls == len(j.results) {
		r := call()
		j.results = append(j.results, r)
	}
	r := j.results[j.calls]
	j.calls++
	j.repeating, j.reached = j.calls <= j.reached, max(j.calls, j.reached)
	return r
}

// watch calls f, and never returns if f overruns: the job has gone on elsewhere.
func (j *Job) watch(ctx context.Context, code Code, input func() string, f func() (any, error)) result {
	// Whichever goroutine sets taken goes on with the job.
	var taken atomic.Bool
	done := make(chan struct{})
	defer close(done)
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-done:
		case <-time.After(grace):
		}
		if taken.CompareAndSwap(false, true) {
			abandon(&abandonedCall{code, input()}, done)
			j.results, j.calls = append(j.results, result{err: ctx.Err()}), 0
			j.run()
		}
	})
	r := recovered(f)
	stop()
	if !taken.CompareAndSwap(false, true) {
		runtime.Goexit()
	}
	return r
}

func recovered(f func() (any, error)) (r result) {
	defer func() {
		if cause := recover(); cause != nil {
			r.err = fmt.Errorf("it panicked: %v", cause)
		}
	}()
	r.value, r.err = f()
	return r
}
