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
// them back the moment the instance closes.
func withMappedMemory(ctx context.Context) context.Context {
	return experimental.WithMemoryAllocator(ctx, experimental.MemoryAllocatorFunc(func(_, limit uint64) experimental.LinearMemory {
		region, err := unix.Mmap(-1, 0, int(max(limit, 1)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		if err != nil {
			panic(fmt.Errorf("mapping %d bytes for a plugin: %w", limit, err)) // the chain reports it for this service
		}
		return &mapping{region}
	}))
}

type mapping struct{ region []byte }

func (m *mapping) Reallocate(size uint64) []byte { return m.region[:size:size] }

func (m *mapping) Free() {
	if m.region != nil {
		_ = unix.Munmap(m.region)
		m.region = nil
	}
}
