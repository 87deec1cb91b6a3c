package audit

import (
	"slices"
	"strings"
	"sync"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/provider/consul"
)

// bareChecks returns an instance's checks as far as the catalog shows them: in full, or by their IDs, names and types.
func bareChecks(instance consul.Instance) (bare []model.Check) {
	for _, state := range instance.Checks {
		if i := slices.IndexFunc(instance.Definitions, func(c model.Check) bool { return c.ID == state.ID }); i >= 0 {
			bare = append(bare, instance.Definitions[i])
		} else if !strings.HasPrefix(state.ID, "_service_maintenance:") {
			bare = append(bare, model.Check{ID: state.ID, Name: state.Name, Type: state.Type})
		}
	}
	return bare
}

func hasUndefined(checks []model.Check) bool {
	return slices.ContainsFunc(checks, func(c model.Check) bool { return !admit.IsDefined(c) })
}

// examine works around the catalog not showing check definitions. It takes what hooks say
// of plausible ones, and drops what they do not also say of bare ones. The rest is certain
// if its hook states that it rests on facts, or else if no other guess changes it.
func examine(service model.Service, bare []model.Check, judge func([]model.Check) answer) []Statement {
	said := judge(admit.Guess(bare, service, "10s", "2s"))
	if len(said) == 0 || !hasUndefined(bare) {
		return said.weighed()
	}

	whenBare := judge(bare)
	unchecked := lazily(judge, slices.DeleteFunc(slices.Clone(bare), func(c model.Check) bool { return !admit.IsDefined(c) }))
	eager := lazily(judge, admit.Guess(bare, service, "1s", "500ms"))
	varied := lazily(judge, vary(bare, service))
	var statements []Statement
	for _, r := range said {
		s, basis := r.Statement, r.basis
		// A hook that fails on a bare check silences itself and perhaps others.
		if !whenBare.has(s) && (!whenBare.hasKind(Error) || !unchecked().has(s)) {
			continue
		}
		// An edit may have carried a guess into any field, where the hook took it for a fact.
		isFact := s.kind == Exempt || basis == model.BasisFact && !said.hasKind(Rewrite)
		if !isFact && (basis == model.BasisGuess || !unchecked().has(s) || !eager().has(s) || !varied().has(s)) {
			s.kind = Possible
		}
		statements = append(statements, s)
	}
	return statements
}

func lazily(judge func([]model.Check) answer, checks []model.Check) func() answer {
	return sync.OnceValue(func() answer { return judge(checks) })
}

// vary repeats the checks with each usual interval, to satisfy a rule that asks for one of them.
func vary(bare []model.Check, s model.Service) (checks []model.Check) {
	checks = slices.DeleteFunc(slices.Clone(bare), func(c model.Check) bool { return !admit.IsDefined(c) })
	bare = slices.DeleteFunc(slices.Clone(bare), admit.IsDefined)
	for _, interval := range []string{"2s", "3s", "5s", "15s", "20s", "30s", "60s", "1m", "5m"} {
		for _, c := range admit.Guess(bare, s, interval, "1s") {
			c.ID += ":" + interval
			if c.Type == model.CheckTTL {
				c.TTL = interval
			}
			checks = append(checks, c)
		}
	}
	return checks
}
