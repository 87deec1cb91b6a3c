package wasm

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/policy-registrar/registrar/hooks"
)

// maxLogLines bounds what one call adds to the host's log.
const maxLogLines = 20

// pool hands out a bounded number of instances, and makes them as they are needed.
type pool struct {
	code *code
	opts Options
	// params is what each instance is configured with. It is nil if the plugin takes them with each call.
	params []byte
	// slots has an element for each call in flight.
	slots chan struct{}
	// closing ends the wait for a slot.
	closing   chan struct{}
	closeOnce sync.Once
	// starts is set once an instance has started.
	starts atomic.Bool

	mu   sync.Mutex
	idle []*instance
}

func newPool(c *code, opts Options) *pool {
	return &pool{code: c, opts: opts, slots: make(chan struct{}, opts.MaxInstances), closing: make(chan struct{})}
}

// use lends f an instance, which is discarded after any error: a guest may well
// keep answering from a broken state.
func (p *pool) use(ctx context.Context, in *hooks.Input, shorten shortener, f func(context.Context, *instance) error) error {
	inst, err := p.acquire(ctx)
	if err != nil {
		return err
	}
	defer func() { <-p.slots }()

	if inst.module == nil {
		err = p.start(ctx, inst, shorten)
	}
	if err == nil {
		ctx, cancel := shorten(ctx)
		defer cancel()
		err = f(ctx, inst)
	}
	lastWords := p.flushOutput(inst, in)
	if err == nil && !p.outgrown(inst) {
		p.put(inst)
		return nil
	}
	return p.discard(inst, err, lastWords)
}

func (p *pool) put(inst *instance) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, inst)
}

// discard closes an instance, and adds to its error, if it has one, what may explain it.
func (p *pool) discard(inst *instance, err error, lastWords string) error {
	if err != nil && lastWords != "" {
		err = fmt.Errorf("%w (it wrote: %.200s)", err, lastWords)
	}
	if err != nil && inst.memory != nil && int64(inst.memory.Size()) > p.opts.MaxMemoryBytes*3/4 {
		err = fmt.Errorf("%w (its memory is at %d of the %d bytes of limits.plugin_memory)", err, inst.memory.Size(), p.opts.MaxMemoryBytes)
	}
	inst.close()
	return err
}

// start gives a start-up all of the time once one has succeeded: they are all
// alike, so it is not what hangs.
func (p *pool) start(ctx context.Context, inst *instance, shorten shortener) error {
	if p.params != nil {
		return p.configure(ctx, inst)
	}
	if !p.starts.Load() {
		var cancel context.CancelFunc
		ctx, cancel = shorten(ctx)
		defer cancel()
	}
	err := inst.start(ctx, p.code, p.opts.MaxMemoryBytes)
	if err == nil {
		p.starts.Store(true)
	}
	return err
}

func (p *pool) take() *instance {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return &instance{answerLimit: p.opts.Limits.Bytes}
	}
	inst := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return inst
}

// outgrown reports whether an instance has used half of the room that its first
// call left. Memory never shrinks, so a plugin that leaks is replaced before it fails.
func (p *pool) outgrown(inst *instance) bool {
	size := inst.memory.Size()
	if inst.settled == 0 {
		inst.settled = size
	}
	return int64(size-inst.settled) > (p.opts.MaxMemoryBytes-int64(inst.settled))/2
}

// flushOutput logs what a call wrote, and returns the line most likely to explain a failure.
func (p *pool) flushOutput(inst *instance, in *hooks.Input) (lastWords string) {
	if len(inst.sandbox.output) == 0 {
		return ""
	}
	lines := strings.Split(strings.TrimSpace(in.Redact(string(inst.sandbox.output))), "\n")
	inst.sandbox.output = nil
	lastWords = lines[len(lines)-1]
	if i := slices.IndexFunc(lines, isCrashReport); i >= 0 {
		lastWords = lines[i]
	}
	if extra := len(lines) - maxLogLines; extra > 0 {
		lines = append(lines[:maxLogLines], fmt.Sprintf("and %d more lines", extra))
	}
	for _, line := range lines {
		if in.Print != nil {
			in.Print(line)
		} else {
			p.opts.Logger.Info("plugin output", "id", in.Service.ID, "line", fmt.Sprintf("%.1000s", line))
		}
	}
	return lastWords
}

// isCrashReport knows the line that Go's runtime writes ahead of a stack trace.
func isCrashReport(line string) bool {
	return strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ")
}

// close waits for calls in flight by taking every slot, for good.
func (p *pool) close() {
	p.closeOnce.Do(func() {
		close(p.closing)
		for range cap(p.slots) {
			p.slots <- struct{}{}
		}
		for _, inst := range p.idle {
			inst.close()
		}
		p.idle = nil
	})
}
