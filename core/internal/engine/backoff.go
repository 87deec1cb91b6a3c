package engine

import (
	"time"

	"github.com/policy-registrar/registrar/internal/support/backoff"
)

var (
	// retryBackoff follows a failed write, hook or source.
	retryBackoff = backoff.Policy{First: 500 * time.Millisecond, Limit: time.Minute}
	// reachBackoff follows a failed listing, and a write that Apply tries again.
	reachBackoff = backoff.Policy{First: 100 * time.Millisecond, Limit: 5 * time.Second}
	// reapBackoff follows Consul's removal of a service that stayed critical.
	reapBackoff = backoff.Policy{First: 5 * time.Second, Limit: 10 * time.Minute}
	// repeatBackoff follows a write that someone keeps undoing.
	repeatBackoff = backoff.Policy{First: 30 * time.Second, Limit: 10 * time.Minute}
)
