package daemon

import (
	"context"
	"os"
	"runtime/debug"
	"time"
)

// returnMemory gives the garbage of a resync back to the system, at most every 10 s.
// Left to itself the collector keeps twice the live heap, on every node of a fleet.
func returnMemory(ctx context.Context, resync time.Duration) {
	every(ctx, max(resync, 10*time.Second), debug.FreeOSMemory)
}

// collectSooner keeps less garbage, unless the user has set GOGC. It is for a process that
// probes a catalog, whose heap is large and whose probes make garbage all the time.
func collectSooner() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
}
