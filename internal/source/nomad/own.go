package nomad

import (
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// OwnServiceReason is why no hook has judged one of Nomad's own services.
const OwnServiceReason = "Nomad's own service"

// DefaultOwnNames returns the names under which Nomad's agents register themselves, unless they are told others.
func DefaultOwnNames() []string { return []string{"nomad", "nomad-client"} }

// IsOwnService picks the services that pass neither edited nor validated, since a cluster must form
// whatever the policy. It matches the name too, because any client can choose any ID.
func IsOwnService(s model.Service, ownNames []string) bool {
	hasOwnID := strings.HasPrefix(s.ID, "_nomad-server-") || strings.HasPrefix(s.ID, "_nomad-client-")
	runsCommand := func(c model.Check) bool {
		return len(c.Args) > 0 || c.Type == model.CheckScript || c.Type == model.CheckDocker // the catalog shows only the type
	}
	return hasOwnID && slices.Contains(ownNames, s.Name) && s.Kind == "" && s.Connect == nil &&
		!slices.ContainsFunc(s.Checks, runsCommand)
}
