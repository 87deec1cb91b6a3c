package guest

import (
	"runtime"
	"unsafe"
)

// The host reads and writes these between calls, so they must stay reachable.
var input, output []byte

//go:wasmexport registrar_v1_alloc
func alloc(size uint32) uint32 {
	runtime.Gosched() // the garbage collector's workers run only when the plugin yields
	if cap(input) < int(size) {
		input = make([]byte, size)
	}
	input = input[:size]
	return address(input)
}

//go:wasmexport registrar_v1_mutate
func mutate(_, size uint32) uint64 { return reply(answer(output[:0], input[:size], mutator)) }

//go:wasmexport registrar_v1_validate
func validate(_, size uint32) uint64 { return reply(answer(output[:0], input[:size], validator)) }

func reply(answer []byte) uint64 {
	output = answer
	if len(output) == 0 {
		return 0
	}
	return uint64(address(output))<<32 | uint64(len(output))
}

func address(buffer []byte) uint32 {
	return uint32(uintptr(unsafe.Pointer(unsafe.SliceData(buffer))))
}
