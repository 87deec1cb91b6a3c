package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	// headroom is garbage that a job may leave uncollected, besides Go's usual share.
	headroom = 24 << 20
	// A small heap may leave smallHeapShare times its size, until that comes to mostForSmallHeap.
	smallHeapShare   = 3
	mostForSmallHeap = 128 << 20
	// smallestHeap is the size that Go takes a smaller heap to have.
	smallestHeap = 4 << 20
	// shareOfLimit leaves the rest of a container's memory to what Go does not count, such as the program's code.
	shareOfLimit = 0.8
)

// collectLessOften speeds up a job, unless the user has set GOGC. Rego makes much garbage,
// and on a small heap the collector would run for every few services.
func collectLessOften() {
	if os.Getenv("GOGC") == "" {
		collectBefore(memlimit.FromCgroup)
		allowGarbage()
	}
}

// collectBefore keeps garbage from filling a limit on the process's memory, unless the user has set GOMEMLIMIT.
func collectBefore(limit memlimit.Provider) {
	_, _ = memlimit.Set(memlimit.WithProvider(limit), memlimit.WithRatio(shareOfLimit)) // one that cannot be read counts as none
}

// allowGarbage runs again after each collection, since a fixed percentage would multiply a large heap too.
func allowGarbage() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	heap := max(live[0].Value.Uint64(), smallestHeap)
	garbage := headroom + max(heap, min(smallHeapShare*heap, mostForSmallHeap))
	debug.SetGCPercent(int(100 * garbage / heap))
	runtime.AddCleanup(new(*byte), func(struct{}) { allowGarbage() }, struct{}{}) // the next collection frees it
}
