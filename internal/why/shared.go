package why

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// A listing is used for minRest, or restFactor times as long as its read took, so that slow servers are asked less.
	minRest, restFactor = time.Second, 3
	// readLimit lets a registrar tell its own refusals while the servers are away.
	readLimit = 3 * time.Second
)

// Shared is one listing for any number of callers, so that their number does not load the servers.
// It reads only when it is asked.
type Shared struct {
	Read func(context.Context) Listing

	reads singleflight.Group
	mu    sync.Mutex
	last  Listing
	until time.Time
}

// Listing returns a recent one, which the caller must not change. The read outlives a caller that gives up.
func (s *Shared) Listing(ctx context.Context) (Listing, error) {
	select {
	case result := <-s.reads.DoChan("", func() (any, error) { return s.refresh(), nil }):
		return result.Val.(Listing), nil
	case <-ctx.Done():
		return Listing{}, ctx.Err()
	}
}

func (s *Shared) refresh() Listing {
	s.mu.Lock()
	defer s.mu.Unlock()
	if began := time.Now(); !began.Before(s.until) {
		ctx, cancel := context.WithTimeout(context.Background(), readLimit)
		defer cancel()
		s.last = s.Read(ctx)
		s.until = time.Now().Add(max(minRest, restFactor*time.Since(began)))
	}
	return s.last
}
