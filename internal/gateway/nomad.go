package gateway

import (
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/source/nomad"
)

// isNomadItself reports whether a service skips the hooks.
func (g *Gateway) isNomadItself(s model.Service) bool { return nomad.IsOwnService(s, g.NomadServices) }

// holdsForNomad reports whether a submission that is turned down gets a 200 all the same.
// Nomad's sync stops at a failure, and would take other jobs' services with it. So it is
// refused once, which puts the reason in its log, and then held. Only the ID identifies Nomad.
func (g *Gateway) holdsForNomad(id model.ScopedID, previous *ledger.Record) bool {
	isHolding := previous != nil && previous.State != model.StateSynced && !previous.AwaitsCheck
	return strings.HasPrefix(id.ID, "_nomad-") && (isHolding || time.Since(g.lastRefusal(id).at) <= waitLimit)
}
