package daemon

import (
	"context"
	"runtime/debug"
	"time"
)

// returnMemory gives the garbage of a resync back to the system, at most every 10 s.
// Left to itself the collector keeps twice the live heap, on every node of a fleet.
func returnMemory(ctx context.Context, resync time.Duration) {
	every(ctx, max(resync, 10*time.Second), debug.FreeOSMemory)
}
