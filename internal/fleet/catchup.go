package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/backoff"
)

// catchUpTime is how long a member that starts holds its services back: first for the servers' answer,
// and then for the release that the pointer names.
const catchUpTime = 3 * time.Second

// awaitConsul reports whether the pointer can be read. A node that boots starts its agent and registrar in any order,
// so time does not count while no agent listens, unless services could be registered without one.
func (m *Member) awaitConsul(ctx context.Context) bool {
	for deadline := time.Now().Add(catchUpTime); time.Now().Before(deadline); {
		err := m.reachPointer(ctx, deadline)
		if err == nil {
			return true
		} else if errors.Is(err, model.ErrUnavailable) && !m.HasOwnCatalog {
			m.setProblem(aboutRegistration, err)
			deadline = time.Now().Add(catchUpTime)
		}
		if !backoff.Sleep(ctx, pollPause) {
			break
		}
	}
	return false
}

func (m *Member) reachPointer(ctx context.Context, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if _, err := m.Host.Node(ctx); err != nil {
		return err
	}
	_, err := m.KV.Get(ctx, m.Key(pointerKey))
	return err
}

// lackedBy returns the digest of the wanted release if the fleet has left the one in force behind, and otherwise "".
// Neither the release that a roll-out is replacing nor the one that a rollback has ended counts as left behind.
func (p Pointer) lackedBy(inForce string, want Ref) string {
	isBeingReplaced := p.Stage != nil && inForce == p.Previous().Digest
	isUndone := p.Undoes != "" && inForce == p.Undoes
	if inForce == want.Digest || isBeingReplaced || isUndone {
		return ""
	}
	return want.Digest
}

// Lacks returns the digest of the fleet's release while the member knows that it has not caught up with it,
// and otherwise "". It may be called from any goroutine.
func (m *Member) Lacks() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lacks
}
