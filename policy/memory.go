package policy

import (
	"context"
	"errors"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
)

// Go does not say which goroutine holds memory. So an evaluation that takes long looks at how much the whole
// process has grown since the oldest running evaluation began, and stops if that passes the limit.

const (
	// memoryPerSourceByte ties the memory of evaluations to the limit on the size of policies and data.
	memoryPerSourceByte = 4
	lookInterval        = 2 * time.Millisecond
	// longEvaluation marks one that has looked seldom because its steps are large.
	longEvaluation = 250 * time.Millisecond
	// lookBytes is about what an evaluation can allocate in a lookInterval. A smaller request needs no look.
	lookBytes = 1 << 20
)

func memoryLimit(maxSourceBytes int64) int64 {
	return memoryPerSourceByte * max(maxSourceBytes, DefaultMaxBytes)
}

// guard stops one evaluation when its context ends, or when evaluations use too much memory.
// It is a [topdown.Cancel], which OPA asks before each step.
type guard struct {
	limit int64
	timer *time.Timer
	// isDue is set when it is time for a look.
	isDue, hasLooked, isStopped atomic.Bool
	// failure is set if it has stopped for memory.
	failure atomic.Pointer[error]
}

// usage is what is known of an evaluation that has looked at the memory.
type usage struct {
	since time.Time
	// floor is the least that the process has used since then.
	floor int64
	// work estimates all that it has allocated, and reserved is what it is about to allocate.
	work, reserved int64
}

var (
	// usagesMu is held during a collection, so that the other long evaluations wait for its result.
	usagesMu sync.Mutex
	usages   = map[*guard]*usage{}
)

// errStopped ends an evaluation whose guard has the reason.
var errStopped = errors.New("out of memory")

type guardKey struct{}

// newGuard returns a context in which built-ins find the guard. The caller must call finish.
func newGuard(ctx context.Context, limit int64) (context.Context, *guard) {
	g := &guard{limit: limit}
	g.timer = time.AfterFunc(lookInterval, func() { g.isDue.Store(true) })
	return context.WithValue(ctx, guardKey{}, g), g
}

// guardOf returns nil if ctx is nil, or is not that of an evaluation of this package.
func guardOf(ctx context.Context) *guard {
	if ctx == nil {
		return nil
	}
	g, _ := ctx.Value(guardKey{}).(*guard)
	return g
}

func (g *guard) Cancel() { g.isStopped.Store(true) }

func (g *guard) Cancelled() bool {
	if g.isDue.Load() {
		g.isDue.Store(false)
		g.look(0, nil)
		g.timer.Reset(lookInterval)
	}
	return g.isStopped.Load()
}

// reserve reports whether the evaluation may go on to allocate some bytes. at may be nil.
func (g *guard) reserve(bytes int64, at *ast.Location) bool {
	if bytes >= lookBytes {
		g.look(bytes, at)
	}
	return g.failure.Load() == nil
}

func (g *guard) look(reserved int64, at *ast.Location) {
	if g.isStopped.Load() {
		return
	}
	g.hasLooked.Store(true)
	if reserved > g.limit || !g.fits(reserved) {
		err := errorAt(at, "it needs more memory than the limit of %d MiB (%d times limits.policy_size)", g.limit>>20, memoryPerSourceByte)
		g.failure.CompareAndSwap(nil, &err)
		g.Cancel()
	}
}

func (g *guard) fits(reserved int64) bool {
	usagesMu.Lock()
	defer usagesMu.Unlock()
	used := memoryInUse()
	if usages[g] == nil {
		usages[g] = &usage{since: time.Now(), floor: used}
	}
	own := usages[g]
	own.floor, own.work, own.reserved = min(own.floor, used), own.work+lookBytes+reserved, reserved

	all := usage{floor: used}
	for other, u := range usages {
		if other == g || !other.isStopped.Load() { // a stopped one may be stuck in a built-in for hours
			all = usage{floor: min(all.floor, u.floor), work: max(all.work, u.work), reserved: all.reserved + u.reserved}
		}
	}
	// One that has done little is unlikely to be the cause, so it goes on while there is any room.
	limit := g.limit
	if own.work < all.work/2 || own.work < limit/16 && time.Since(own.since) < longEvaluation {
		limit *= 2
	}
	if used+all.reserved-all.floor <= limit {
		return true
	}
	// Much may be garbage. The margin keeps the next collection from being due at once.
	runtime.GC()
	if memoryInUse()+all.reserved-all.floor <= limit*3/4 {
		return true
	}
	for _, u := range usages {
		u.floor = all.floor // or each that follows would get the whole limit on top of what the others hold
	}
	return false
}

// finish returns why the guard stopped the evaluation, if that was for memory.
func (g *guard) finish() error {
	g.timer.Stop()
	if !g.hasLooked.Load() {
		return nil
	}
	failure := g.failure.Load()
	usagesMu.Lock()
	defer usagesMu.Unlock()
	delete(usages, g)
	if failure == nil {
		return nil
	}
	runtime.GC() // or the next evaluation would take this one's garbage for its floor
	return *failure
}

// memoryInUse counts stacks, since a recursion fills those, and garbage that is not yet collected.
func memoryInUse() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}
