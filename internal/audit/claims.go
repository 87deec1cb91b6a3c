package audit

import (
	"cmp"
	"context"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/provider/consul"
)

// Claimant is an instance of the catalog with what it claims. HasFailed is set if the hooks could not tell.
type Claimant struct {
	*consul.Instance
	Claims    []model.Claim
	HasFailed bool
}

// review sets what an entry claims, and whose it is. An error needs no finding, since it is in the opinion
// on the instance or on its parent.
func (o Options) review(ctx context.Context, e *entry, standing subject) {
	at := InstanceOf(*e.instance)
	registered := model.Entry{Service: standing.with(nil), Origin: at.Node + "/" + at.ID}
	req := admit.Request(admit.UnknownSource, registered, model.Environment{Node: e.instance.Node})
	req.Unjudged = !IsMarked(*e.instance)
	edited, all, err := o.Chain.Review(ctx, req)
	e.claims = slices.DeleteFunc(all, func(c model.Claim) bool { return c.Sidecar != (standing.parent != nil) })
	e.lacksClaims = err != nil
	e.team = teamOfRegistered(*cmp.Or(e.parent, e.instance), edited)
}

// collide sets the collisions of all entries.
func collide(entries []*entry) {
	firstHolder, isShared := map[claims.Key]string{}, map[claims.Key]bool{}
	for _, e := range entries {
		for _, c := range e.claims {
			if first, isKnown := firstHolder[claims.KeyOf(c)]; !isKnown {
				firstHolder[claims.KeyOf(c)] = c.Holder
			} else if first != c.Holder {
				isShared[claims.KeyOf(c)] = true
			}
		}
	}
	entries = slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool {
		return !slices.ContainsFunc(e.claims, func(c model.Claim) bool { return isShared[claims.KeyOf(c)] })
	})
	writer := claims.Join(&claims.Table{}, nil)
	for _, e := range entries {
		writer.Hold(e.key(), e.claims)
	}
	for _, e := range entries {
		decided, _ := writer.Look(e.key(), e.claims)
		e.collisions = answerOf(e.instance.Service.Name, claims.Settle(model.Decision{}, decided)).statements()
	}
}
