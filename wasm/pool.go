package wasm

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/policy-registrar/registrar/hooks"
)

// maxLogLines bounds what one call adds to the host's log.
const maxLogLines = 20

// pool hands out a bounded number of instances, and makes them as they are needed.
type pool struct {
	code *code
	opts Options
	// slots has an element for each call in flight.
	slots chan struct{}
	// open is held for reading by calls, so that close waits for them.
	open   sync.RWMutex
	closed bool

	mu   sync.Mutex
	idle []*instance
}

func newPool(c *code, opts Options) *pool {
	return &pool{code: c, opts: opts, slots: make(chan struct{}, opts.MaxInstances)}
}

// use lends f an instance, which is discarded after any error: a guest may well
// keep answering from a broken state.
func (p *pool) use(ctx context.Context, in *hooks.Input, f func(*instance) error) (err error) {
	select {
	case p.slots <- struct{}{}:
		defer func() { <-p.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	p.open.RLock()
	defer p.open.RUnlock()
	if p.closed {
		return errors.New("the plugin is closed")
	}

	inst := p.take()
	if inst.module == nil {
		err = inst.start(ctx, p.code)
	}
	if err == nil {
		err = f(inst)
	}
	firstLine := p.flushOutput(inst, in)
	if err == nil && !p.outgrown(inst) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.idle = append(p.idle, inst)
		return nil
	}

	if err != nil && firstLine != "" {
		err = fmt.Errorf("%w (it wrote: %.200s)", err, firstLine)
	}
	if err != nil && inst.memory != nil && int64(inst.memory.Size()) > p.opts.MaxMemoryBytes*3/4 {
		err = fmt.Errorf("%w (its memory is at %d of the %d bytes of limits.plugin_memory)", err, inst.memory.Size(), p.opts.MaxMemoryBytes)
	}
	inst.close()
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

func (p *pool) flushOutput(inst *instance, in *hooks.Input) (firstLine string) {
	if len(inst.sandbox.output) == 0 {
		return ""
	}
	lines := strings.Split(strings.TrimSpace(in.Redact(string(inst.sandbox.output))), "\n")
	inst.sandbox.output = nil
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
	return lines[0]
}

func (p *pool) close() {
	p.open.Lock()
	defer p.open.Unlock()
	for _, inst := range p.idle {
		inst.close()
	}
	p.closed, p.idle = true, nil
}
