//go:build !unix

package wasm

import "context"

func withMappedMemory(ctx context.Context) context.Context { return ctx }
