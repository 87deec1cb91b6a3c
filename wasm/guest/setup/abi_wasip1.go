package setup

import (
	"unsafe"

	"github.com/policy-registrar/registrar/wasm/guest"
)

// The host reads this after the call, so it must stay reachable.
var refusal []byte

//go:wasmexport registrar_v1_configure
func configure(data *byte, size uint32) uint64 {
	refusal = guest.TakeParams(unsafe.Slice(data, size), configurer)
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(refusal))))<<32 | uint64(len(refusal))
}
