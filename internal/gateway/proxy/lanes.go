package proxy

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// Lane is a kind of call with connections of its own, so that it never waits behind another kind.
type Lane int

// The lanes.
const (
	Heartbeats Lane = iota
	Sessions
	Removals
	Registrations
	// Local reads are answered by the agent alone. Reads and Writes need its servers.
	Local
	Reads
	Writes
	// slots are for blocking queries and streams. A lane that is full borrows those that are free.
	slots
	laneCount
)

// DefaultLimit is Consul's default for http_max_conns_per_client.
const DefaultLimit = 200

// shares divide the default limit, and any other in proportion. The agent goes on counting the
// blocking queries of a process that has exited, so as many as the slots stay unused for the
// next. The remaining ten are for the engine.
var shares = [laneCount]int{Heartbeats: 5, Sessions: 5, Removals: 4, Registrations: 8, Local: 4, Reads: 8, Writes: 6, slots: 75}

// laneSize is the whole of each semaphore. A call takes a part of it that follows from the
// limit, which is learnt late and may change.
const laneSize = 1 << 40

type lanes struct {
	limit func() int
	all   [laneCount]*semaphore.Weighted
}

func newLanes(limit func() int) *lanes {
	l := &lanes{limit: limit}
	for i := range l.all {
		l.all[i] = semaphore.NewWeighted(laneSize)
	}
	return l
}

func (l *lanes) weight(lane Lane) int64 {
	return laneSize / int64(max(shares[lane]*l.limit()/DefaultLimit, 1))
}

func (l *lanes) tryEnter(lane Lane) (leave func(), ok bool) {
	weight := l.weight(lane)
	return func() { l.all[lane].Release(weight) }, l.all[lane].TryAcquire(weight)
}

// enter waits in the order of arrival.
func (l *lanes) enter(ctx context.Context, lane Lane) (leave func(), _ error) {
	for _, choice := range []Lane{lane, slots} {
		if leave, ok := l.tryEnter(choice); ok {
			return leave, nil
		}
	}
	weight := l.weight(lane)
	return func() { l.all[lane].Release(weight) }, l.all[lane].Acquire(ctx, weight)
}
