package audit

import (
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

// claimsOf returns what an instance claims. An error needs no finding, since it is in the opinion
// on the instance or on its parent.
func (o Options) claimsOf(ctx context.Context, instance consul.Instance, standing subject) ([]model.Claim, error) {
	at := InstanceOf(instance)
	entry := model.Entry{Service: standing.with(nil), Origin: at.Node + "/" + at.ID}
	req := admit.Request(admit.UnknownSource, entry, model.Environment{Node: instance.Node})
	req.Unjudged = !IsMarked(instance)
	all, err := o.Chain.ClaimsOf(ctx, req)
	return slices.DeleteFunc(all, func(c model.Claim) bool { return c.Sidecar != (standing.parent != nil) }), err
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
