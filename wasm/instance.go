package wasm

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tetratelabs/wazero/api"

	"github.com/policy-registrar/registrar/wasm/internal/meter"
)

// instance is one running copy of a plugin, used by one call at a time.
type instance struct {
	sandbox     sandbox
	module      api.Module
	memory      api.Memory
	freeMemory  func()
	stop        api.MutableGlobal
	functions   map[string]api.Function
	answerLimit int
	// settled is the size of the memory after the first call, and so includes the parameters.
	settled uint32
}

func (inst *instance) start(ctx context.Context, c *code, memoryLimit int64) error {
	mapped, free, err := withMappedMemory(ctx, memoryLimit)
	if err != nil {
		return err
	}
	inst.freeMemory = free
	module, err := c.runtime.InstantiateModule(mapped, c.module, inst.sandbox.config())
	if err != nil {
		return fmt.Errorf("it could not be instantiated: %w", err)
	}
	inst.module, inst.memory = module, module.ExportedMemory(memoryExport)
	inst.stop = module.ExportedGlobal(meter.StopGlobal).(api.MutableGlobal)
	inst.functions = map[string]api.Function{}
	for name := range signatures {
		inst.functions[name] = module.ExportedFunction(name)
	}
	return inst.run(ctx, func() error {
		for _, f := range []api.Function{module.ExportedFunction(meter.StartFunction), inst.functions[initializeExport]} {
			if f == nil {
				continue
			}
			if _, err := f.Call(ctx); err != nil {
				return fmt.Errorf("during start-up: %w", err)
			}
		}
		return nil
	})
}

// call returns a view of the answer, which is valid until the instance is used again.
func (inst *instance) call(ctx context.Context, export string, input []byte) (answer []byte, err error) {
	err = inst.run(ctx, func() error {
		stack := [2]uint64{uint64(len(input))}
		if err := inst.functions[allocExport].CallWithStack(ctx, stack[:]); err != nil {
			return err
		}
		at := uint32(stack[0])
		if !inst.memory.Write(at, input) {
			return fmt.Errorf("%s returned %d, and %d bytes there are outside its memory", allocExport, at, len(input))
		}
		stack = [2]uint64{uint64(at), uint64(len(input))}
		if err := inst.functions[export].CallWithStack(ctx, stack[:]); err != nil {
			return err
		}

		at, size := uint32(stack[0]>>32), uint32(stack[0])
		if int64(size) > int64(inst.answerLimit) {
			return fmt.Errorf("the answer is %d bytes; the limit (limits.service_size) is %d", size, inst.answerLimit)
		}
		var inRange bool
		answer, inRange = inst.memory.Read(at, size)
		if !inRange {
			return fmt.Errorf("the answer, %d bytes at %d, is outside its memory", size, at)
		}
		return nil
	})
	return answer, err
}

// run runs guest code until ctx ends. After an error the instance must not be used again.
func (inst *instance) run(ctx context.Context, guest func() error) error {
	inst.sandbox.begin(ctx)
	disarm := context.AfterFunc(ctx, func() { inst.stop.Set(1) })
	err := guest()
	if !disarm() || err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err == nil {
		return nil
	}
	if inst.module.ExportedGlobal(meter.StackGlobal).Get() > meter.MaxStack {
		return errors.New("its calls are nested too deeply (stack overflow)")
	}
	// wazero adds a stack trace, which belongs in neither a verdict nor a status.
	cause, _, _ := strings.Cut(err.Error(), "\n")
	return errors.New(strings.TrimSuffix(cause, " (recovered by wazero)"))
}

func (inst *instance) close() {
	if inst.module != nil {
		_ = inst.module.Close(context.Background())
	}
	if inst.freeMemory != nil {
		inst.freeMemory()
	}
}
