package wasm

import (
	"embed"
	"io/fs"
)

//go:embed guest/guest.go guest/input.go guest/values.go guest/decode.go guest/scan.go guest/encode.go guest/abi_wasip1.go
//go:embed guest/setup/setup.go guest/setup/abi_wasip1.go
var guestFiles embed.FS

// GuestSDK returns the source of package guest, in a folder of that name, for
// projects that must build without fetching it.
func GuestSDK() fs.FS { return guestFiles }
