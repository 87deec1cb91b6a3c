package gateway

import (
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

// isNomadItself picks the services that pass neither edited nor validated, since a cluster must
// form whatever the policy. It matches the name too, because any client can choose any ID.
func (g *Gateway) isNomadItself(s model.Service) bool {
	return (strings.HasPrefix(s.ID, "_nomad-server-") || strings.HasPrefix(s.ID, "_nomad-client-")) && slices.Contains(g.NomadServices, s.Name) &&
		s.Kind == "" && s.Connect == nil && !slices.ContainsFunc(s.Checks, func(c model.Check) bool { return len(c.Args) > 0 })
}

// holdsForNomad reports whether a submission that is turned down gets a 200 all the same.
// Nomad's sync stops at a failure, and would take other jobs' services with it. So it is
// refused once, which puts the reason in its log, and then held. Only the ID identifies Nomad.
func (g *Gateway) holdsForNomad(id model.ScopedID, previous *ledger.Record) bool {
	isHolding := previous != nil && previous.State != model.StateSynced && !previous.AwaitsCheck
	return strings.HasPrefix(id.ID, "_nomad-") && (isHolding || time.Since(g.lastRefusal(id).at) <= waitLimit)
}
