//go:build unix

package wasm

import (
	"context"
	"fmt"

	"github.com/tetratelabs/wazero/experimental"
	"golang.org/x/sys/unix"
)

// withMappedMemory backs a guest's memory with one mapping the size of its limit.
// Pages cost nothing until touched, growth copies nothing, and the system gets
// them back at free. wazero's own Free is not called when instantiation fails.
func withMappedMemory(ctx context.Context, limit int64) (_ context.Context, free func(), _ error) {
	region, err := unix.Mmap(-1, 0, int(limit), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, nil, fmt.Errorf("mapping its %d bytes of memory: %w", limit, err)
	}
	allocate := func(_, _ uint64) experimental.LinearMemory { return mapping(region) }
	return experimental.WithMemoryAllocator(ctx, experimental.MemoryAllocatorFunc(allocate)), func() { _ = unix.Munmap(region) }, nil
}

type mapping []byte

func (m mapping) Reallocate(size uint64) []byte { return m[:size:size] }

func (mapping) Free() {}
