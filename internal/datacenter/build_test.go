package datacenter_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/provider/consul"
)

// governed is an instance that a registrar has written, with one check.
func governed(node, id, name string, health model.Health) consul.Instance {
	meta := marks.Marks{Owner: "default", Source: "files"}.Meta()
	return consul.Instance{
		Node:    model.Node{Name: node, Address: "10.0.0.1"},
		Service: model.Service{ID: id, Name: name, Meta: meta},
		Checks:  []model.CheckState{{ID: "alive", ServiceID: id, Status: health}},
	}
}

func refusedOn(node string, refusals ...fleet.Refusal) []fleet.Refusals {
	return []fleet.Refusals{{Node: node, Owner: "default", Services: refusals}}
}

func TestTheAnswerForOneName(t *testing.T) {
	healthy := governed("n1", "web-1", "web", model.Passing)
	direct, onFailedNode, inMaintenance := healthy, healthy, healthy
	direct.Service.Meta = nil
	onFailedNode.FailingNodeChecks = []model.CheckState{{ID: "serfHealth", Status: model.Critical}}
	inMaintenance.FailingNodeChecks = []model.CheckState{{ID: "_node_maintenance", Status: model.Critical}}
	catalog := func(instances ...consul.Instance) []consul.Instance { return instances }
	refusal := func(id string, state model.State) fleet.Refusal {
		return fleet.Refusal{ID: id, Name: "web", State: state}
	}

	for _, test := range []struct {
		name  string
		facts datacenter.Facts
		want  string
	}{
		{"nothing", datacenter.Facts{}, "never submitted, or removed or renamed since"},
		{"nothing, and not all was read", datacenter.Facts{Unseen: []string{"a node"}}, "not found in what could be seen"},
		{"healthy", datacenter.Facts{Catalog: catalog(healthy)}, "1 healthy"},
		{"without marks", datacenter.Facts{Catalog: catalog(direct)}, "1 healthy; 1 ungoverned"},
		{"its node has failed", datacenter.Facts{Catalog: catalog(onFailedNode)}, "1 critical"},
		{"its node is in maintenance", datacenter.Facts{Catalog: catalog(inMaintenance)}, "1 maintenance"},
		{"stale", datacenter.Facts{
			Catalog: catalog(onFailedNode),
			Stale:   []stale.Finding{{Node: "N1", Instances: []stale.Instance{{ID: "WEB-1"}}}},
		}, "1 stale"},
		{"retained is the registered instance", datacenter.Facts{
			Catalog: catalog(healthy), Refusals: refusedOn("N1", refusal("WEB-1", model.StateRetained)),
		}, "1 retained"},
		{"a conflict is with another's instance", datacenter.Facts{
			Catalog: catalog(healthy), Refusals: refusedOn("n1", refusal("web-1", model.StateConflict)),
		}, "1 conflict, 1 healthy"},
		{"the same ID on another node", datacenter.Facts{
			Catalog: catalog(healthy), Refusals: refusedOn("n2", refusal("web-1", model.StateDenied)),
		}, "1 denied, 1 healthy"},
		{"by the name that was submitted", datacenter.Facts{
			Refusals: refusedOn("n1", fleet.Refusal{ID: "web-1", Name: "web", AdmittedName: "shop-web", State: model.StateHeld}),
		}, "1 held"},
		{"the list of a retired member", datacenter.Facts{
			Catalog: catalog(healthy), Fleet: &fleet.Status{}, Refusals: refusedOn("n2", refusal("web-2", model.StateDenied)),
		}, "1 healthy"},
		{"the list of a member that the token cannot see", datacenter.Facts{
			Fleet: &fleet.Status{IsPartial: true}, Refusals: refusedOn("n2", refusal("web-2", model.StateDenied)),
		}, "1 denied"},
	} {
		if got := datacenter.Build(test.facts).Why("Web").Summary; got != test.want {
			t.Errorf("%s: %q, want %q", test.name, got, test.want)
		}
	}
}

func oneOf[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func randomFacts(random *rand.Rand) (facts datacenter.Facts) {
	for _, node := range []string{"n1", "n2", "n3"} {
		var refusals []fleet.Refusal
		for n := range random.IntN(12) {
			id, name, team := fmt.Sprint("id-", n), oneOf(random, "a", "b", "c", "d"), oneOf(random, "", "shop", "pay")
			if random.IntN(4) == 0 {
				state := oneOf(random, model.StateDenied, model.StateRetained, model.StateFailing, model.StateSynced)
				refusals = append(refusals, fleet.Refusal{ID: id, Name: name, Team: team, State: state, Outdated: state == model.StateSynced})
			}
			if random.IntN(4) == 0 {
				continue
			}
			instance := governed(node, id, name, oneOf(random, model.Passing, model.Passing, model.Warning, model.Critical))
			if random.IntN(4) == 0 {
				clear(instance.Service.Meta)
			}
			instance.Service.Meta["team"] = team
			facts.Catalog = append(facts.Catalog, instance)
			if random.IntN(3) == 0 {
				facts.Findings = append(facts.Findings, audit.Finding{
					Hook: "naming", Service: name, Kind: audit.Denied, Message: "no", Team: team, IsViolation: true,
					KnownFrom: oneOf(random, "", model.FromBaseline), Instances: []audit.Instance{audit.InstanceOf(instance)},
				})
			}
		}
		facts.Refusals = append(facts.Refusals, refusedOn(node, refusals...)...)
	}
	return facts
}

// listed counts what a list of the services with a trait would show.
func listed(services []*datacenter.Service, trait datacenter.Trait) (n int) {
	for _, service := range services {
		for _, instance := range service.Instances {
			if instance.Has(trait) {
				n++
			}
		}
		for _, finding := range service.Findings {
			if datacenter.TraitOf(finding) == trait {
				n++
			}
		}
	}
	return n
}

func TestEveryViewHasTheSameCounts(t *testing.T) {
	for seed := range uint64(200) {
		facts := randomFacts(rand.New(rand.NewPCG(seed, 0)))
		before := jsontree.Raw(facts)
		whole := datacenter.Build(facts)
		if string(jsontree.Raw(facts)) != string(before) {
			t.Fatalf("seed %d: the facts have changed", seed)
		}
		for _, trait := range datacenter.Traits {
			ofTeams, ofAnswers := 0, 0
			for _, team := range whole.Teams {
				ofTeams += team.Counts.Of(trait)
			}
			for _, service := range whole.Services {
				answer := whole.Why(service.Name)
				ofAnswers += answer.Services[slices.Index(answer.Services, service)].Counts.Of(trait)
			}
			if total, inList := whole.Counts.Of(trait), listed(whole.Services, trait); total != inList || total != ofTeams || total != ofAnswers {
				t.Fatalf("seed %d, %s: %d in all, %d listed, %d of the teams, %d in the answers", seed, trait, total, inList, ofTeams, ofAnswers)
			}
		}
	}
}

func TestTheTeamThatIsFurthestBehindIsFirst(t *testing.T) {
	var facts datacenter.Facts
	violate := func(team string, times int, knownFrom model.KnownFrom) {
		instance := governed("n1", team, team, model.Passing)
		instance.Service.Meta["team"] = team
		facts.Catalog = append(facts.Catalog, instance)
		for n := range times {
			facts.Findings = append(facts.Findings, audit.Finding{
				Service: team, Team: team, Message: fmt.Sprint(n), IsViolation: true, KnownFrom: knownFrom,
				Instances: []audit.Instance{audit.InstanceOf(instance)},
			})
		}
	}
	violate("clean", 0, "")
	violate("many-known", 9, model.FromBaseline)
	violate("one-new", 1, model.FromPrecedent)
	violate("two-new", 2, "")

	var ranked []string
	for _, team := range datacenter.Build(facts).Teams {
		ranked = append(ranked, team.Name)
	}
	if want := []string{"two-new", "one-new", "many-known", "clean"}; !slices.Equal(ranked, want) {
		t.Errorf("the teams are %v, want %v", ranked, want)
	}
}
