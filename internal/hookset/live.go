package hookset

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/policy-registrar/registrar/core/model"
)

// Live is a model.Admitter whose set can be replaced. Each service is judged by
// one set from start to end.
type Live struct {
	// Lacks, if set, returns the digest of a release that should be in force and may not be, or "". Until it is,
	// only services whose names run already are allowed. It must be set before the first use.
	Lacks func() string

	mu  sync.Mutex
	set *Set
}

// Swap puts a set in force, and closes the old one once its calls have ended.
func (l *Live) Swap(set *Set) {
	l.mu.Lock()
	old := l.set
	l.set = set
	l.mu.Unlock()
	if old != nil {
		old.Close()
	}
}

// Set returns the set in force. Only the caller of Swap can know that it stays open.
func (l *Live) Set() *Set {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.set
}

// Use returns the set in force, or nil, and keeps it open until done is called.
func (l *Live) Use() (_ *Set, done func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.set == nil {
		return nil, func() {}
	}
	l.set.users.Add(1)
	return l.set, l.set.users.Done
}

var errStopping = errors.New("it is stopping")

// Admit implements model.Admitter.
func (l *Live) Admit(ctx context.Context, req model.Request) model.Decision {
	var lacking string
	if l.Lacks != nil {
		lacking = l.Lacks() // before the set is taken, which may be replaced at any time
	}
	set, done := l.Use()
	defer done()
	if set == nil {
		return model.Decision{Verdict: model.Error, Errors: []model.Message{{Hook: "registrar", Message: errStopping.Error()}}}
	}
	d := set.Admit(ctx, req)
	if d.Verdict == model.Allow && lacking != "" && lacking != set.releaseDigest && !hasPrecedent(ctx, req, d.Service) {
		d.Verdict = model.Error
		d.Errors = append(d.Errors, model.Message{
			Hook:    "registrar",
			Message: fmt.Sprintf("release %.12s is not in force on this node yet, so it takes no new service", lacking),
		})
	}
	return d
}

// hasPrecedent reports whether a service runs or ran under the name that it is submitted or admitted with.
func hasPrecedent(ctx context.Context, req model.Request, admitted model.Service) bool {
	names := slices.Compact([]string{req.Service.Name, admitted.Name})
	return slices.ContainsFunc(req.Precedents, func(find model.PrecedentFinder) bool {
		found, _ := find(ctx, admitted.Namespace, names) // what cannot be read is not known to run
		return slices.ContainsFunc(found, func(p model.Precedent) bool { return slices.Contains(names, p.Service.Name) })
	})
}

// ClaimsOf implements model.Claimer.
func (l *Live) ClaimsOf(ctx context.Context, req model.Request) ([]model.Claim, error) {
	set, done := l.Use()
	defer done()
	if set == nil {
		return nil, errStopping
	}
	return set.ClaimsOf(ctx, req)
}

// EditsOf implements model.Editor.
func (l *Live) EditsOf(ctx context.Context, req model.Request) string {
	set, done := l.Use()
	defer done()
	if set == nil {
		return ""
	}
	return set.EditsOf(ctx, req)
}

// ProbesOf is that of the chain in force.
func (l *Live) ProbesOf(req model.Request) []model.Probe {
	if set := l.Set(); set != nil {
		return set.ProbesOf(req)
	}
	return nil
}
