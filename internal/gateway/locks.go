package gateway

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/policy-registrar/registrar/core/model"
)

// errSuperseded ends a registration that a deregistration has overtaken.
var errSuperseded = errors.New("its service was deregistered before it was sent")

// locks order the calls about each service. Calls about different services never wait for each other.
type locks struct {
	mu       sync.Mutex
	families map[model.Key]*family
}

// family is the calls about one ID and that of its sidecar, in any case.
type family struct {
	// registering keeps registrations in the order of their arrival, and stays locked while hooks run.
	// editing is locked only while the agent and the ledger are changed, so a removal needs no more than that.
	registering, editing *semaphore.Weighted
	// edits counts how often editing was locked. A judgement holds only if there was none since its facts were read.
	edits atomic.Int64

	// These belong to the mutex of locks.
	members int
	unsent  map[*registration]bool
}

// registration is a call that a deregistration of its ID may cancel.
type registration struct {
	id     model.ScopedID
	name   string
	cancel context.CancelCauseFunc
}

func familyName(key model.Key) model.Key {
	if parentID, ok := model.ParentID(key.ID); ok {
		return familyName(key.With(parentID))
	}
	return key
}

// join returns the family of an ID. r, unless nil, is listed there until the caller leaves.
func (l *locks) join(id model.ScopedID, r *registration) (_ *family, leave func()) {
	name := familyName(model.NewKey(id.Node, id.Namespace, id.ID))
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.families[name]
	if f == nil {
		f = &family{registering: semaphore.NewWeighted(1), editing: semaphore.NewWeighted(1), unsent: map[*registration]bool{}}
		l.families[name] = f
	}
	f.members++
	if r != nil {
		f.unsent[r] = true
	}
	return f, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(f.unsent, r)
		f.members--
		if f.members == 0 {
			delete(l.families, name)
		}
	}
}

// registrations returns those under way for exactly this ID.
func (l *locks) registrations(id model.ScopedID) []*registration {
	f, leave := l.join(id, nil)
	defer leave()
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(f.unsent)), func(r *registration) bool { return r.id != id || r.name == "" })
}

// edit runs change as the only one to change a service, unless ctx ends first.
func (l *locks) edit(ctx context.Context, id model.ScopedID, change func() error) error {
	f, leave := l.join(id, nil)
	defer leave()
	if err := f.editing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer f.editing.Release(1)
	defer f.edits.Add(1)
	return change()
}
