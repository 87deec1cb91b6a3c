package audit_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/policy"
	"github.com/policy-registrar/registrar/provider/consul"
)

func listed(id, name, team string) consul.Instance {
	service := model.Service{ID: id, Name: name, Meta: map[string]string{}}
	if team != "" {
		service.Meta["team"] = team
	}
	return consul.Instance{Node: model.Node{Name: "n1", Address: "10.0.0.1"}, Service: service}
}

func marked(instance consul.Instance) consul.Instance {
	instance.Service.Meta[model.MetaOwner] = "registrar"
	return instance
}

func chainOf(t *testing.T, opts hooks.Options) *hooks.Chain {
	t.Helper()
	chain, err := hooks.NewChain(opts)
	testenv.Must(t, err)
	return chain
}

func ownership(t *testing.T) []hooks.Hook {
	t.Helper()
	teams := map[string]any{"shop": map[string]any{"names": []any{"shop-*"}}, "pay": map[string]any{"names": []any{"pay-*"}}}
	all, err := policy.Load(t.Context(), policy.Options{Policies: map[string]policy.Config{"ownership": {Params: map[string]any{"teams": teams}}}})
	testenv.Must(t, err)
	return all
}

// prefixer renames every service, however often it is asked.
type prefixer struct{}

func (prefixer) Mutate(_ context.Context, in *hooks.Input) (hooks.Mutation, error) {
	return hooks.Mutation{Set: map[string]any{"name": "eu-" + in.Service.Name}}, nil
}

func TestAnInstanceIsOfTheTeamThatTodaysHooksWouldGiveIt(t *testing.T) {
	sidecar := listed("liar-sidecar-proxy", "shop-web-sidecar-proxy", "other")
	sidecar.Service.Kind, sidecar.Service.Proxy = "connect-proxy", &model.Proxy{DestinationServiceName: "shop-web", DestinationServiceID: "liar"}
	catalog := []consul.Instance{
		listed("liar", "shop-web", "pay"), sidecar, listed("silent", "pay-api", ""), marked(listed("early", "pay-db", "shop")),
		listed("stray", "stray", "shop"),
	}
	renaming := append(ownership(t), hooks.Hook{Name: "prefix", Mutator: prefixer{}, Settings: hooks.Settings{Order: 1000}})
	for name, c := range map[string]struct {
		hooks   []hooks.Hook
		catalog []consul.Instance
		want    []string
	}{
		"ownership": {ownership(t), catalog, []string{"shop", "shop", "pay", "pay", ""}},
		"no hooks":  {nil, catalog, []string{"pay", "pay", "", "shop", "shop"}},
		"renamed":   {renaming, []consul.Instance{marked(listed("a", "eu-shop-web", "shop")), listed("b", "eu-shop-web", "pay")}, []string{"shop", ""}},
	} {
		result := audit.Run(t.Context(), c.catalog, audit.Options{Chain: chainOf(t, hooks.Options{Hooks: c.hooks})})
		for i, instance := range c.catalog {
			if team, found := result.Teams[audit.InstanceOf(instance)]; !found || team != c.want[i] {
				t.Errorf("%s: %s is of %q, not %q", name, instance.Service.ID, team, c.want[i])
			}
		}
		for _, f := range result.Findings {
			if f.Team != result.Teams[f.Instances[0]] {
				t.Errorf("%s: %+v has another team than its instance", name, f)
			}
		}
	}
}

// faultFinder has three violations and a warning for every service, and a possible one if it has a guessed check.
type faultFinder struct{}

func (faultFinder) Validate(_ context.Context, in *hooks.Input) (hooks.Validation, error) {
	v := hooks.Validation{
		Deny:  []string{fmt.Sprintf("%s at %s has no owner", in.Service.ID, in.Environment.Node.Address), "the tag blue is old"},
		Warn:  []string{"mind the gap"},
		Basis: map[string]model.Basis{"too slow": model.BasisGuess},
	}
	if in.GuessedChecks > 0 {
		v.Deny = append(v.Deny, "too slow")
		return v, nil
	}
	for _, check := range in.Service.Checks {
		v.RejectChecks = append(v.RejectChecks, hooks.Rejection{ID: check.ID, Reason: "no TCP"})
	}
	return v, nil
}

func faultyCatalog() (catalog []consul.Instance) {
	for i, id := range []string{"blue", "green", "web"} {
		instance := listed(id, "web", "shop")
		instance.Node = model.Node{Name: fmt.Sprint("n", i), Address: fmt.Sprint("10.0.0.", i)}
		instance.Checks = []model.CheckState{{ID: "service:" + id, Type: model.CheckTCP}}
		if i > 0 {
			instance.Definitions = []model.Check{{ID: "service:" + id, Type: model.CheckTCP, TCP: "10.0.0.9:80", Interval: "10s"}}
		}
		catalog = append(catalog, instance)
	}
	return catalog
}

func TestAViolationCountsOnceInEveryMode(t *testing.T) {
	baseline := hooks.NewBaseline([]hooks.Known{{Service: "web", Violations: []hooks.KnownViolation{{Hook: "h", Message: "<id> at <node> has no owner"}}}})
	want := map[string]datacenter.Trait{
		"<id> at <node> has no owner":      datacenter.IsKnownViolation,
		"the tag blue is old":              datacenter.IsNewViolation,
		`check "<check>" rejected: no TCP`: datacenter.IsNewViolation,
	}
	for _, mode := range []hooks.Mode{hooks.Enforce, hooks.Ratchet, hooks.Warn, hooks.DryRun} {
		for _, mutate := range []bool{false, true} {
			chain := chainOf(t, hooks.Options{Hooks: []hooks.Hook{{Name: "h", Validator: faultFinder{}, Baseline: baseline, Settings: hooks.Settings{Mode: mode}}}})
			judged := &audit.Judged{Catalog: faultyCatalog()}
			judged.Result = audit.Run(t.Context(), judged.Catalog, audit.Options{Chain: chain, Mutate: mutate})
			if !slices.ContainsFunc(judged.Findings, func(f audit.Finding) bool { return f.Kind == audit.Possible }) {
				t.Errorf("%s: nothing is only possible in %+v", mode, judged.Findings)
			}

			shop, got := datacenter.Build(datacenter.FactsOf(judged)).Teams[0], map[string]datacenter.Trait{}
			for _, violation := range shop.Violations {
				got[violation.CountsAs] = datacenter.TraitOf(violation)
			}
			if shop.Name != "shop" || shop.Counts.KnownViolations != 1 || shop.Counts.NewViolations != 2 || !maps.Equal(got, want) {
				t.Errorf("%s, mutate %t: %q has %+v: %v", mode, mutate, shop.Name, shop.Counts, got)
			}
		}
	}
}

func TestWhatAnExemptionHidesHasItsTeam(t *testing.T) {
	chain := chainOf(t, hooks.Options{
		Hooks:      append(ownership(t), hooks.Hook{Name: "h", Validator: faultFinder{}}),
		Exemptions: []hooks.Exemption{{Hook: "h", Services: []string{"*"}, Messages: []string{"the tag *", "mind *"}, Reason: "later"}},
	})
	var memo audit.Memo
	for _, round := range []string{"first", "remembered"} {
		result, _ := memo.Run(t.Context(), [][]consul.Instance{{listed("a", "shop-web", "pay")}}, chain, "")
		var got []string
		for _, f := range result.Exemptions[0].Hides {
			got = append(got, f.Team+": "+cmp.Or(f.CountsAs, "no violation"))
		}
		if want := []string{"shop: the tag blue is old", "shop: no violation"}; !slices.Equal(got, want) {
			t.Errorf("%s: it hides %q", round, got)
		}
	}
}
