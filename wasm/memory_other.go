//go:build !unix

package wasm

import "context"

func withMappedMemory(ctx context.Context, _ int64) (_ context.Context, free func(), _ error) {
	return ctx, func() {}, nil
}
