package audit

import (
	"cmp"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/policy-registrar/registrar/core/model"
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

// isDefined reports whether a check is no guess.
func isDefined(c model.Check) bool {
	return !reflect.DeepEqual(c, model.Check{ID: c.ID, Name: c.Name, Type: c.Type})
}

// examine works around the catalog not showing check definitions. It takes what hooks say
// of plausible ones, and drops what they do not also say of bare ones. The rest is certain
// if its hook states that it rests on facts, or else if no other guess changes it.
func examine(service model.Service, bare []model.Check, judge func([]model.Check) answer) []Statement {
	said := judge(fill(bare, service, "10s", "2s"))
	if len(said) == 0 || !slices.ContainsFunc(bare, func(c model.Check) bool { return !isDefined(c) }) {
		return said.statements()
	}

	whenBare := judge(bare)
	unchecked := lazily(judge, slices.DeleteFunc(slices.Clone(bare), func(c model.Check) bool { return !isDefined(c) }))
	eager := lazily(judge, fill(bare, service, "1s", "500ms"))
	varied := lazily(judge, vary(bare, service))
	var statements []Statement
	for s, basis := range said {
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

// fill gives checks a plausible value in each field that a policy may require.
func fill(bare []model.Check, s model.Service, interval, timeout string) []model.Check {
	target := net.JoinHostPort(cmp.Or(s.Address, "127.0.0.1"), strconv.Itoa(s.Port))
	checks := slices.Clone(bare)
	for i := range checks {
		c := &checks[i]
		if isDefined(*c) {
			continue
		}
		c.Type = cmp.Or(c.Type, model.CheckHTTP)
		c.Interval, c.Timeout, c.DeregisterCriticalServiceAfter, c.Notes = interval, timeout, "30m", "notes"
		c.SuccessBeforePassing, c.FailuresBeforeCritical = 1, 1
		switch c.Type {
		case model.CheckHTTP:
			c.HTTP, c.Method = "https://"+target+"/health", "GET"
		case model.CheckTCP:
			c.TCP = target
		case model.CheckGRPC:
			c.GRPC, c.GRPCUseTLS = target, true
		case model.CheckTTL:
			c.TTL, c.Interval, c.Timeout = "30s", "", ""
		}
	}
	return checks
}

// vary repeats the checks with each usual interval, to satisfy a rule that asks for one of them.
func vary(bare []model.Check, s model.Service) (checks []model.Check) {
	checks = slices.DeleteFunc(slices.Clone(bare), func(c model.Check) bool { return !isDefined(c) })
	bare = slices.DeleteFunc(slices.Clone(bare), isDefined)
	for _, interval := range []string{"2s", "3s", "5s", "15s", "20s", "30s", "60s", "1m", "5m"} {
		for _, c := range fill(bare, s, interval, "1s") {
			c.ID += ":" + interval
			if c.Type == model.CheckTTL {
				c.TTL = interval
			}
			checks = append(checks, c)
		}
	}
	return checks
}
