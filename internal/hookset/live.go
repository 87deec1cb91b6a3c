package hookset

import (
	"context"
	"sync"

	"github.com/policy-registrar/registrar/core"
)

// Live is a core.Admitter whose set can be replaced. Each service is judged by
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

// Admit implements core.Admitter.
func (l *Live) Admit(ctx context.Context, req core.Request) core.Decision {
	l.mu.Lock()
	set := l.set
	if set == nil {
		l.mu.Unlock()
		return core.Decision{Verdict: core.Error, Errors: []core.Message{{Hook: "registrar", Message: "it is stopping"}}}
	}
	set.users.Add(1)
	l.mu.Unlock()
	defer set.users.Done()
	return set.Admit(ctx, req)
}
