package catalog

import (
	"fmt"
	"maps"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// Obstacle says why a write cannot be made into the service that hooks have admitted, or is empty.
func (s *Subject) Obstacle(admitted model.Service) string {
	if s.Reach == Moved && admitted.Address != s.Service.Address {
		return fmt.Sprintf("hooks would give it the address %s, which a write of its node cannot do; register the service with it", admitted.Address)
	}
	if added := s.addedChecks(admitted); len(added) > 0 && s.Before != nil && s.Node.Meta["external-node"] != "true" {
		return fmt.Sprintf("hooks would add the check %q, which nothing runs on a node without the meta external-node=true, so the service would drop out of use", added[0].ID)
	}
	return ""
}

// addedChecks go only into a write that holds the service or a change to its checks.
func (s *Subject) addedChecks(admitted model.Service) []model.Check {
	if s.Reach != Carried && s.Reach != Checked {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(admitted.Checks), func(c model.Check) bool { return ledger.HasCheck(s.Service.Checks, c.ID) })
}

// DropsACheck reports whether hooks have left out a check that the write holds.
func (s *Subject) DropsACheck(admitted model.Service) bool {
	return slices.ContainsFunc(s.Service.Checks, func(c model.Check) bool { return s.checkSteps[c.ID] != nil && !ledger.HasCheck(admitted.Checks, c.ID) })
}

// Carry edits what the write holds of the subject to be as hooks have admitted it. What it does not hold
// stays as it is: a copy of what was read could undo another's write. It returns the service as the
// catalog will have it, and warnings on how that falls short of the decision.
func (s *Subject) Carry(w *consulwire.CatalogWrite, admitted model.Service) (written model.Service, warnings []model.Message) {
	warn := func(format string, args ...any) {
		warnings = append(warnings, model.Message{Message: fmt.Sprintf(format, args...)})
	}
	if s.willBeUndone(admitted) {
		warn("node %q has an agent, which will undo this write at its next sync; register with that agent instead",
			s.Place.Node)
	}
	written = s.Service
	if s.step != nil {
		written = admitted
		marked := admitted
		marked.Checks, marked.Meta = nil, maps.Clone(s.marks)
		maps.Copy(marked.Meta, admitted.Meta)
		s.step.Replace(marked)
	} else if !sameInCatalog(s.Service, admitted) {
		warn("the write does not hold the service, which stays without the hooks' edits")
	}

	written.Checks = nil
	for _, shown := range s.Service.Checks {
		step, i := s.checkSteps[shown.ID], slices.IndexFunc(admitted.Checks, func(c model.Check) bool { return c.ID == shown.ID })
		switch {
		case step != nil && i < 0:
			step.Drop()
			if s.Before != nil && ledger.HasCheck(s.Before.Service.Checks, shown.ID) {
				warn("check %q is left out of the write, and stays as it was", shown.ID)
			}
			continue
		case step != nil && step.Check.Type != "":
			step.Check.Edit(shown, admitted.Checks[i])
			shown = admitted.Checks[i]
		case i >= 0 && ledger.IsUndefinedCheck(s.Service, shown.ID): // edits to it mean nothing, and leave nothing to do
			shown = admitted.Checks[i]
		case step == nil && (i < 0 || !jsontree.Equal(shown, admitted.Checks[i])):
			warn("the write does not hold check %q, which stays as it was", shown.ID)
		}
		written.Checks = append(written.Checks, shown)
	}
	for _, c := range s.addedChecks(admitted) {
		w.AddCheck(s.Place, admitted, c)
		written.Checks = append(written.Checks, c)
		warn("check %q is added to the catalog, where no agent runs it: it needs consul-esm or another writer of its status", c.ID)
	}
	return written, warnings
}

// willBeUndone is true of any write to a node with an agent, except new tags under tag override.
func (s *Subject) willBeUndone(admitted model.Service) bool {
	if s.hasAgent && s.Reach == Carried && s.Before != nil && s.Before.Service.EnableTagOverride {
		admitted.Tags = s.Before.Service.Tags
		return !sameInCatalog(s.Before.Service, admitted)
	}
	return s.hasAgent
}
