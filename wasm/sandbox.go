package wasm

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tetratelabs/wazero"
)

// What a guest may take from the host in one call.
const (
	maxLogBytes    = 64 << 10
	maxRandomBytes = 1 << 20
)

// sandbox is the WASI world of one instance. It is deterministic. Its methods
// end the guest's call by panicking, which wazero turns into an error.
type sandbox struct {
	ctx    context.Context
	output []byte
	random *rand.ChaCha8
	// clock is virtual. On wazero's default clock, which adds 1 ms to every read,
	// a Go guest takes its garbage collector for too costly and runs out of memory.
	clock time.Duration
}

func (s *sandbox) config() wazero.ModuleConfig {
	s.random = rand.NewChaCha8([32]byte{})
	return wazero.NewModuleConfig().WithName("").WithStartFunctions().
		WithStdout(s).WithStderr(s).WithRandSource(s).WithNanosleep(s.sleep).WithNanotime(s.now, 1)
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
	timer := time.NewTimer(time.Duration(nanoseconds))
	defer timer.Stop()
	select {
	case <-timer.C:
		s.clock += time.Duration(nanoseconds)
	case <-s.ctx.Done():
		panic(s.ctx.Err())
	}
}

func (s *sandbox) Write(p []byte) (int, error) {
	if len(s.output)+len(p) > maxLogBytes {
		panic(fmt.Errorf("it logged more than the limit of %d bytes in one call", maxLogBytes))
	}
	s.output = append(s.output, p...)
	return len(p), s.ctx.Err()
}

func (s *sandbox) Read(p []byte) (int, error) {
	if len(p) > maxRandomBytes {
		panic(fmt.Errorf("it asked for more than the limit of %d random bytes", maxRandomBytes))
	}
	return s.random.Read(p)
}
