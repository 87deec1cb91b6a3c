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

// claimsOf returns what an instance claims as it stands. A hook that fails does so in its opinion too.
func (o Options) claimsOf(ctx context.Context, instance consul.Instance, listed map[Instance]core.Service) []model.Claim {
	at := InstanceOf(instance)
	standing, _ := subjectOf(at, listed)
	entry := core.Entry{Service: standing.with(nil), Origin: at.Node + "/" + at.ID}
	all, _ := o.Chain.ClaimsOf(ctx, admit.Request(catalogSource, entry, core.Environment{Node: instance.Node}))
	return slices.DeleteFunc(all, func(c model.Claim) bool { return c.Sidecar != (standing.parent != nil) })
}

func (i Instance) claimant() model.Key {
	return model.Key{Node: i.Node, Namespace: i.Namespace, ID: i.ID}
}

// collisions says of each instance which of its keys another holder has too.
func collisions(instances []consul.Instance, results []result) [][]Statement {
	desk := claims.Open(&claims.Book{})
	for i, instance := range instances {
		desk.Hold(InstanceOf(instance).claimant(), results[i].claims)
	}
	statements := make([][]Statement, len(instances))
	for i, instance := range instances {
		d := claims.Settle(core.Decision{}, desk.Look(InstanceOf(instance).claimant(), results[i].claims))
		statements[i] = answerOf(instance.Service.Name, d).statements()
	}
	return statements
}
