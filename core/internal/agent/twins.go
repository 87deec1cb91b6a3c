package agent

import (
	"cmp"
	"context"
	"slices"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

// republisher is a provider that can give its catalog what went with another spelling of an ID.
type republisher interface {
	RepublishTwins(ctx context.Context, removed model.Ref) error
}

func (a *Agent) isOurs(o *plan.Observed) bool { return (&plan.Setting{Owner: a.owner}).Owns(o) }

// withTwins returns the one of some spellings that stands for their key, with the others as its twins.
func (a *Agent) withTwins(spellings []*plan.Observed) *plan.Observed {
	slices.SortFunc(spellings, func(a, b *plan.Observed) int { return cmp.Compare(a.Service.ID, b.Service.ID) })
	for _, o := range spellings {
		o.Twins = nil
	}
	i := max(slices.IndexFunc(spellings, a.isOurs), 0)
	first := spellings[i]
	first.Twins = slices.Delete(spellings, i, i+1)
	return first
}

// hasOwnTwin reports whether an ID is that of a twin which the next write of o replaces, with its checks.
func (a *Agent) hasOwnTwin(o *plan.Observed, id string) bool {
	return slices.ContainsFunc(o.Twins, func(twin *plan.Observed) bool { return twin.Service.ID == id && a.isOurs(twin) })
}

// getWithTwins reads every known spelling of what a write covers.
func (a *Agent) getWithTwins(ctx context.Context, c plan.Cover) (model.Listing, error) {
	all, err := a.Provider.Get(ctx, c.Ref)
	if err != nil || c.Observed == nil {
		return all, err
	}
	for _, twin := range c.Observed.Twins {
		ref := twin.Service.Ref()
		ref.Token = c.Ref.Token
		one, err := a.Provider.Get(ctx, ref)
		if err != nil {
			return all, err
		}
		all = model.Listing{Services: slices.Concat(all.Services, one.Services), Checks: slices.Concat(all.Checks, one.Checks)}
	}
	return all, nil
}

// restoreTwins follows the removal of a service, which takes the catalog's entry from its twins too.
func (a *Agent) restoreTwins(r plan.Removal) []call {
	provider, ok := a.Provider.(republisher)
	if !ok || r.CheckID != "" || len(r.Of.Twins) == 0 {
		return nil
	}
	return []call{func(ctx context.Context) error {
		_ = provider.RepublishTwins(ctx, r.Of.Service.Ref()) // the removal stands, and the agent's next full sync does the same
		return nil
	}}
}
