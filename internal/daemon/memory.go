package daemon

import (
	"os"
	"runtime/debug"
)

// collectSooner keeps less garbage, unless the user has set GOGC. It is for a process that
// probes a catalog, whose heap is large and whose probes make garbage all the time.
func collectSooner() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
}
