package wasm

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/policy-registrar/registrar/internal/support/backoff"
)

// What a guest may take from the host in one call.
const (
	maxLogBytes = 64 << 10
	// maxLength bounds each path, list of buffers or request for randomness.
	maxLength = 64 << 10
)

// sandbox is the WASI world of one instance. It is deterministic. Its methods
// end the guest's call by panicking, which wazero turns into an error.
type sandbox struct {
	ctx    context.Context
	output []byte
	// clock is virtual. On wazero's default clock, which adds 1 ms to every read,
	// a Go guest takes its garbage collector for too costly and runs out of memory.
	clock time.Duration
}

func (s *sandbox) config() wazero.ModuleConfig {
	return wazero.NewModuleConfig().WithName("").WithStartFunctions().
		WithStdout(s).WithStderr(s).WithRandSource(rand.NewChaCha8([32]byte{})).WithNanosleep(s.sleep).WithNanotime(s.now, 1)
}

func (s *sandbox) begin(ctx context.Context) {
	s.ctx = ctx
	s.clock += 10 * time.Millisecond
}

func (s *sandbox) now() int64 {
	s.clock += time.Microsecond
	return int64(s.clock)
}

func (s *sandbox) sleep(nanoseconds int64) {
	if !backoff.Sleep(s.ctx, time.Duration(nanoseconds)) {
		panic(s.ctx.Err())
	}
	s.clock += time.Duration(nanoseconds)
}

func (s *sandbox) Write(p []byte) (int, error) {
	if len(s.output)+len(p) > maxLogBytes {
		panic(fmt.Errorf("it logged more than the limit of %d bytes in one call", maxLogBytes))
	}
	s.output = append(s.output, p...)
	return len(p), s.ctx.Err()
}

// hostCallGuard keeps WASI calls short, and refuses them after the deadline,
// since the meter cannot count the time that is spent in the host.
type hostCallGuard struct{}

func (hostCallGuard) NewFunctionListener(f api.FunctionDefinition) experimental.FunctionListener {
	var lengths []int
	for i, name := range f.ParamNames() {
		if name == "nsubscriptions" || strings.HasSuffix(name, "_len") && !strings.HasPrefix(name, "result.") {
			lengths = append(lengths, i)
		}
	}
	return experimental.FunctionListenerFunc(func(ctx context.Context, _ api.Module, _ api.FunctionDefinition, params []uint64, _ experimental.StackIterator) {
		if err := ctx.Err(); err != nil {
			panic(err)
		}
		for _, i := range lengths {
			if n := uint32(params[i]); n > maxLength {
				panic(fmt.Errorf("it called %s with a length of %d; the limit is %d", f.Name(), n, maxLength))
			}
		}
	})
}
