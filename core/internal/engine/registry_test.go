package engine_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/policy-registrar/registrar/core/internal/engine"
	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// nodes is a registry that is no agent: it has many nodes and namespaces, and conditional writes.
type nodes struct {
	mu       sync.Mutex
	observed map[model.Key]*plan.Observed
	revision uint64
	// afterList, if set, runs once the listing has been taken.
	afterList func()
}

func (*nodes) Key(entry *model.Entry) model.Key {
	return model.NewKey(entry.Origin, entry.Service.Namespace, entry.Service.ID)
}

func (n *nodes) List(context.Context, []model.Ref) (engine.Listing, error) {
	listing := engine.Listing{Observed: maps.Clone(n.observed)}
	if n.afterList != nil {
		n.afterList()
	}
	return listing, nil
}

func (*nodes) Confirm(context.Context, *plan.Write, string) (map[model.Key]*plan.Observed, error) {
	return nil, nil
}

func (n *nodes) Write(_ context.Context, w *plan.Write) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range w.Covers {
		if now := n.observed[c.Key]; (now == nil) != (c.Observed == nil) || now != nil && now.Revision != c.Observed.Revision {
			return fmt.Errorf("%w: it has changed", model.ErrRefused)
		}
	}
	for _, c := range w.Covers {
		n.put(c.Key, w.Result(c.Key, c.Observed))
	}
	return nil
}

func (n *nodes) put(key model.Key, o *plan.Observed) {
	delete(n.observed, key)
	if o != nil {
		n.revision++
		o.Revision, n.observed[key] = n.revision, o
	}
}

func (n *nodes) apply(t *testing.T, entries ...model.Entry) (actions []string) {
	e, err := engine.New(engine.Options{Owner: "default", Registries: map[string]engine.Registry{model.DefaultProvider: n}})
	testenv.Must(t, err)
	testenv.Must(t, e.Publish(model.SourceInfo{Name: "files"}, model.Snapshot{Entries: entries}))
	report, err := e.Once(t.Context(), false)
	testenv.Must(t, err)
	for _, a := range report.Actions {
		actions = append(actions, fmt.Sprint(a.Op, a.Error))
	}
	return actions
}

func TestARegistryOfManyNodesWithConditionalWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := func(node, namespace string) model.Entry {
			return model.Entry{Origin: node, Service: model.Service{ID: "db", Name: "db", Namespace: namespace, Checks: []model.Check{{ID: "alive", TTL: "1m"}}}}
		}
		n := &nodes{observed: map[model.Key]*plan.Observed{}}
		all := []model.Entry{db("a", ""), db("b", ""), db("b", "prod")}
		if got := n.apply(t, all...); !slices.Equal(got, []string{"register", "register", "register"}) {
			t.Fatalf("one ID and one check ID in three places: %q", got)
		}
		if got := n.apply(t, all...); len(got) > 0 {
			t.Errorf("with nothing changed: %q", got)
		}

		taken := model.NewKey("b", "default", "db")
		n.afterList = func() { n.put(taken, plan.Observe(taken, model.Service{ID: "db", Name: "theirs"}, nil)) }
		if got := n.apply(t, all[0]); !slices.Equal(got, []string{"deregisterrefused: it has changed", "deregister"}) || len(n.observed) != 2 {
			t.Errorf("with one of two withdrawn IDs taken meanwhile: %q", got)
		}
	})
}
