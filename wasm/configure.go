package wasm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

// configureTime bounds the start of an instance that takes parameters, unless a call may take longer. Tests shorten it.
var configureTime = 10 * time.Second

// ConfigureError is why a sound module does not load: it has refused its parameters, or failed while it took them.
type ConfigureError struct {
	Info Info
	Err  error
}

func (e *ConfigureError) Error() string { return e.Err.Error() }

func (e *ConfigureError) Unwrap() error { return e.Err }

// configure starts an instance and gives it the parameters.
func (p *pool) configure(ctx context.Context, inst *instance) error {
	limit := max(configureTime, p.opts.Timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it did not finish within %s; if it needs longer, set timeout in its block", limit))
	defer cancel()
	if err := inst.start(ctx, p.code, p.opts.MaxMemoryBytes); err != nil {
		return err
	}
	answer, err := inst.call(ctx, configureExport, p.params)
	if err != nil {
		return fmt.Errorf("%s: %w", configureExport, err)
	} else if len(answer) == 0 {
		return nil
	}
	var verdict struct {
		Error *string `json:"error"`
	}
	decoder := json.NewDecoder(bytes.NewReader(answer))
	decoder.DisallowUnknownFields()
	if !json.Valid(answer) || decoder.Decode(&verdict) != nil {
		return fmt.Errorf(`%s must answer nothing, {} or {"error": "the reason"}, not %.100q`, configureExport, answer)
	} else if verdict.Error != nil {
		return fmt.Errorf("it refuses its parameters: %.2000s", *verdict.Error)
	}
	return nil
}

// reservation holds an instance and its slot until a call takes them or they are given back, whichever is first.
type reservation struct{ inst atomic.Pointer[instance] }

// reservationKey finds a pool's reservation in a context.
type reservationKey struct{ pool *pool }

// reserve is [hooks.Hook.Prepare]: it sets a configured instance aside, and makes one if none is idle.
// If every slot is taken it reserves nothing, since waiting for other calls does count towards a timeout.
func (p *pool) reserve(ctx context.Context) (_ context.Context, release func(), _ error) {
	select {
	case p.slots <- struct{}{}:
	default:
		return ctx, func() {}, nil
	}
	inst := p.take()
	if inst.module == nil {
		err := p.configure(ctx, inst)
		lastWords := p.flushOutput(inst, hooks.NewInput(model.Request{}))
		if err != nil {
			defer func() { <-p.slots }()
			return ctx, nil, p.discard(inst, err, lastWords)
		}
	}
	r := &reservation{}
	r.inst.Store(inst)
	return context.WithValue(ctx, reservationKey{p}, r), func() {
		if unused := r.inst.Swap(nil); unused != nil {
			p.put(unused)
			<-p.slots
		}
	}, nil
}

// acquire returns the reserved instance, or else waits for a slot. The caller must free the slot.
func (p *pool) acquire(ctx context.Context) (*instance, error) {
	if r, isReserved := ctx.Value(reservationKey{p}).(*reservation); isReserved {
		if inst := r.inst.Swap(nil); inst != nil {
			return inst, nil
		}
	}
	select {
	case p.slots <- struct{}{}:
		return p.take(), nil
	case <-p.closing:
		return nil, errors.New("the plugin is closed")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
