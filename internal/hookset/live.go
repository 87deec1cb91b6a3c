package hookset

import (
	"context"
	"errors"
	"sync"

	"github.com/policy-registrar/registrar/core/model"
)

// Live is a model.Admitter whose set can be replaced. Each service is judged by
// one set from start to end.
type Live struct {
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
	set, done := l.Use()
	defer done()
	if set == nil {
		return model.Decision{Verdict: model.Error, Errors: []model.Message{{Hook: "registrar", Message: errStopping.Error()}}}
	}
	return set.Admit(ctx, req)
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
