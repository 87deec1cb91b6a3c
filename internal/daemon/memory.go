package daemon

import (
	"context"
	"runtime/debug"
	"time"
)

// returnMemory gives the garbage of a resync back to the system, at most every 10 s.
// Left to itself the collector keeps twice the live heap, on every node of a fleet.
func returnMemory(ctx context.Context, resync time.Duration) {
	ticker := time.NewTicker(max(resync, 10*time.Second))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			debug.FreeOSMemory()
		}
	}
}
