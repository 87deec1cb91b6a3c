package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// headroom is garbage that a job may leave uncollected, besides Go's usual share.
	headroom = 24 << 20
	// A small heap may leave smallHeapShare times its size, until that comes to mostForSmallHeap.
	smallHeapShare   = 3
	mostForSmallHeap = 128 << 20
	// smallestHeap is the size that Go takes a smaller heap to have.
	smallestHeap = 4 << 20
)

// collectLessOften speeds up a job, unless the user has set GOGC. Rego makes much garbage,
// and on a small heap the collector would run for every few services. A fixed percentage
// would multiply a large heap too, so it is set again after each collection.
func collectLessOften() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	heap := max(live[0].Value.Uint64(), smallestHeap)
	garbage := headroom + max(heap, min(smallHeapShare*heap, mostForSmallHeap))
	debug.SetGCPercent(int(100 * garbage / heap))
	runtime.AddCleanup(new(*byte), func(struct{}) { collectLessOften() }, struct{}{}) // the next collection frees it
}
