package audit

import (
	"context"
	"slices"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/provider/consul"
)

// claimsOf returns what an instance claims as it stands. An error needs no finding, since it is in the opinion
// on the instance or on its parent.
func (o Options) claimsOf(ctx context.Context, instance consul.Instance, standing subject) ([]model.Claim, error) {
	at := InstanceOf(instance)
	entry := core.Entry{Service: standing.with(nil), Origin: at.Node + "/" + at.ID}
	all, err := o.Chain.ClaimsOf(ctx, admit.Request(catalogSource, entry, core.Environment{Node: instance.Node}))
	return slices.DeleteFunc(all, func(c model.Claim) bool { return c.Sidecar != (standing.parent != nil) }), err
}

func (i Instance) claimant() model.Key {
	return model.Key{Node: i.Node, Namespace: i.Namespace, ID: i.ID}
}

// collide sets the collisions of all entries.
func collide(entries []*entry) {
	desk := claims.Open(&claims.Book{})
	for _, e := range entries {
		if len(e.claims) > 0 {
			desk.Hold(InstanceOf(*e.instance).claimant(), e.claims)
		}
	}
	for _, e := range entries {
		e.collisions = nil
		if len(e.claims) > 0 {
			d := claims.Settle(core.Decision{}, desk.Look(InstanceOf(*e.instance).claimant(), e.claims))
			e.collisions = answerOf(e.instance.Service.Name, d).statements()
		}
	}
}
