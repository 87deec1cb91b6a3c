package hooks_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

// busy edits, quotes and rejects every check, and replaces every tag.
type busy struct{}

func (busy) Mutate(_ context.Context, in *hooks.Input) (hooks.Mutation, error) {
	m, edits := hooks.Mutation{RemoveTags: in.Service.Tags}, map[string]any{}
	for _, c := range in.Service.Checks {
		edits[c.ID] = map[string]any{"timeout": "2s"}
		m.AddTags = append(m.AddTags, "new-"+c.ID)
	}
	m.Set = map[string]any{"checks": edits}
	return m, nil
}

func (busy) Validate(_ context.Context, in *hooks.Input) (v hooks.Validation, _ error) {
	for _, c := range in.Service.Checks {
		v.Deny = append(v.Deny, fmt.Sprint(c.Header))
		v.RejectChecks = append(v.RejectChecks, hooks.Rejection{ID: c.ID, Reason: fmt.Sprint(c.Header)})
	}
	return v, nil
}

func BenchmarkTenTimesTheChecks(b *testing.B) {
	chain := newChain(b, hooks.Options{Hooks: []hooks.Hook{{Name: "busy", Mutator: busy{}, Validator: busy{}}}, Limits: hooks.Limits{Bytes: 8 << 20}})
	cost := func(checks, times int) float64 {
		s := model.Service{Name: "web"}
		for i := range checks {
			s.Tags = append(s.Tags, fmt.Sprint("tag-", i))
			s.Checks = append(s.Checks, model.Check{HTTP: "http://web/", Interval: "10s", Header: map[string][]string{"Authorization": {fmt.Sprint("Bearer secret-", i)}}})
		}
		started := time.Now()
		for range times {
			if d := chain.Admit(b.Context(), model.Request{Service: s}); len(d.RejectedChecks) != checks {
				b.Fatal(d.Reason())
			}
		}
		return time.Since(started).Seconds() / float64(times)
	}
	var few, many float64
	for b.Loop() {
		few += cost(300, 10)
		many += cost(3000, 1)
	}
	b.ReportMetric(many/few, "times-the-cost")
}
