package model

import (
	"context"
	"fmt"
	"time"
)

// A Source reports complete desired state, never deltas.
type Source interface {
	Info() SourceInfo
	// Run publishes snapshots until ctx ends or it has no more to say, and leaves
	// no goroutines behind. Not publishing keeps the previous snapshot. An error
	// marks the source as failed, and the engine runs it again later.
	Run(ctx context.Context, publish func(Snapshot)) error
}

// SourceInfo identifies a source.
type SourceInfo struct {
	// Kind is shown to hooks: "file", "docker", "workload" or "gateway".
	Kind string
	// Name is written into the marks of the source's services.
	Name string
	// RemovalDelay is how long a withdrawal must hold before Engine.Run acts on it.
	RemovalDelay time.Duration
	// MassRemovalDelay takes its place when 10 or more services are withdrawn that are over half of the source's.
	MassRemovalDelay time.Duration
	// Shared says that other programs may have the same owner and source. A service is then removed only
	// if this process has seen the source declare it.
	Shared bool
}

// Snapshot is everything that a source declares at one moment. The source must
// not change it after publishing it.
type Snapshot struct {
	Entries []Entry
	// Partial says that entries, or checks of entries, may be missing. Nothing of
	// this source is removed until a snapshot is complete again.
	Partial bool
	// Unknown lists service IDs that the source can neither declare nor withdraw
	// just now. They are treated as in a partial snapshot.
	Unknown []string
	// Problems are reported to the user. They do not make a snapshot partial.
	Problems []Problem
	// Withdrawn lists service IDs that the source has seen go. They are withdrawn even if the snapshot is partial.
	Withdrawn []string
	// Skipped explains what the source has seen and does not declare.
	Skipped []Skipped
}

// Skipped is something that could have been a service.
type Skipped struct {
	Origin string `json:"origin"`
	// Names are the IDs and names by which someone may look for it.
	Names  []string `json:"names"`
	Reason string   `json:"reason"`
}

// Entry is one submitted service.
type Entry struct {
	Service Service
	// Origin tells a person where the service came from, such as a file's path.
	Origin string
	// Line is the place within Origin, or 0.
	Line int
	// Attributes are shown to hooks as source.attributes. They must be JSON values.
	Attributes map[string]any
	// Provider names the provider that gets the service. Empty means [DefaultProvider].
	Provider string
	// Node is required by a [Catalog], and ignored by an agent. What it leaves unset stays as the catalog has it.
	Node *Node

	// Health holds the statuses of those TTL checks, by ID, that the source knows
	// itself. The engine keeps the provider equal to them, for a retained service too.
	Health map[string]Health
	// Executor, if set, runs the service's script checks in this process. The
	// provider then holds them as TTL checks.
	Executor Executor
	// Restarter is called when a check in RestartOn, which is keyed by check ID, keeps failing.
	Restarter Restarter
	RestartOn map[string]RestartPolicy
}

// An Executor runs the command of a script check.
type Executor interface {
	// Exec returns the command's output and exit status. It must stop the command
	// and return when ctx ends. An error makes the check critical, unless it wraps
	// [ErrUnavailable]: then nothing is known, and the last result stands.
	Exec(ctx context.Context, args []string) (output []byte, status int, err error)
}

// A Restarter restarts whatever stands behind a failing service.
type Restarter interface {
	Restart(ctx context.Context, reason string) error
}

// RestartPolicy says when a failing check leads to a restart.
type RestartPolicy struct {
	// Limit is the number of check intervals in a row that must fail. 0 never restarts.
	Limit int
	// Grace is how long failures are ignored after a start or a restart.
	Grace time.Duration
	// IgnoreWarnings counts the warning status as healthy.
	IgnoreWarnings bool
}

// Problem is something that could not be read or done.
type Problem struct {
	Origin  string `json:"origin"`
	Line    int    `json:"line,omitempty"`
	Message string `json:"message"`
	// Warning is set when nothing was lost.
	Warning bool `json:"-"`
}

// String formats p as "origin:line: message".
func (p Problem) String() string {
	if p.Origin == "" {
		return p.Message
	}
	return place(p.Origin, p.Line) + ": " + p.Message
}

// Place formats where e came from, as "origin:line".
func (e Entry) Place() string { return place(e.Origin, e.Line) }

func place(origin string, line int) string {
	if line == 0 {
		return origin
	}
	return fmt.Sprintf("%s:%d", origin, line)
}
