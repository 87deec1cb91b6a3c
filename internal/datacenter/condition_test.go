package datacenter_test

import (
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/provider/consul"
)

func TestTheOverallCondition(t *testing.T) {
	type facts = datacenter.Facts
	web, db := governed("n1", "web-1", "web", model.Passing), governed("n1", "db", "db", model.Critical)
	badWeb, warnedWeb := governed("n2", "web-2", "web", model.Critical), governed("n2", "web-2", "web", model.Warning)
	direct, inMaintenance := web, web
	direct.Service.Meta = nil
	inMaintenance.FailingNodeChecks = []model.CheckState{{ID: "_node_maintenance", Status: model.Critical}}
	catalog := func(instances ...consul.Instance) facts { return facts{Catalog: instances} }
	refused := func(refusal fleet.Refusal) facts { return facts{Refusals: refusedOn("n1", refusal)} }
	violated := func(knownFrom model.KnownFrom) facts {
		finding := audit.Finding{Service: "web", IsViolation: true, KnownFrom: knownFrom, Instances: []audit.Instance{audit.InstanceOf(web)}}
		return facts{Catalog: []consul.Instance{web}, Findings: []audit.Finding{finding}}
	}
	members := func(members ...fleet.Listed) facts { return facts{Fleet: &fleet.Status{Members: members}} }
	inPhase := func(phase fleet.Phase) facts {
		return facts{Fleet: &fleet.Status{Pointer: &fleet.Pointer{Stage: &fleet.Stage{Percent: 10}}, Progress: fleet.Progress{Phase: phase}}}
	}

	for _, test := range []struct {
		facts facts
		tone  datacenter.Tone
		want  string
	}{
		{facts{}, datacenter.Good, "no service is registered"},
		{catalog(web), datacenter.Good, "every instance is healthy"},
		{catalog(web, warnedWeb), datacenter.Good, "1 of 2 instances are healthy, and none is critical"},
		{catalog(inMaintenance), datacenter.Good, "0 of 1 instances are healthy, and none is critical"},
		{violated(model.FromBaseline), datacenter.Good, "every instance is healthy"},
		{inPhase(fleet.Undone), datacenter.Good, "no service is registered"},

		{facts{Catalog: []consul.Instance{web}, Unseen: []string{"a node"}}, datacenter.Unknown, "not everything can be seen"},
		{facts{Fleet: &fleet.Status{IsPartial: true}}, datacenter.Unknown, "not everything can be seen"},

		{catalog(web, badWeb), datacenter.Notable, "1 instance is critical"},
		{catalog(direct), datacenter.Notable, "1 instance is not yet governed"},
		{violated(""), datacenter.Notable, "1 new violation"},
		{refused(fleet.Refusal{State: model.StateHeld}), datacenter.Notable, "1 instance is refused"},
		{refused(fleet.Refusal{State: model.StateSynced, Outdated: true}), datacenter.Notable, "1 instance is outdated"},
		{refused(fleet.Refusal{State: model.StatePending}), datacenter.Notable, "1 instance is pending"},
		{
			facts{Catalog: []consul.Instance{web}, Stale: []stale.Finding{{Node: "n1", Instances: []stale.Instance{{ID: "web-1"}}}}},
			datacenter.Notable, "1 instance is stale",
		},
		{
			members(fleet.Listed{IsTooOld: true, Counts: fleet.Counts{Denied: 2}}),
			datacenter.Notable, "2 instances are refused; not everything can be seen",
		},
		{inPhase(fleet.RollingOut), datacenter.Notable, "a roll-out is at 10%"},
		{inPhase(fleet.Staged), datacenter.Notable, "a release has reached 10%"},

		{catalog(web, db), datacenter.Bad, "1 service is critical"},
		{catalog(web, badWeb, db), datacenter.Bad, "1 service is critical; 2 instances are critical"},
		{catalog(badWeb, db), datacenter.Bad, "all 2 services are critical"},
		{refused(fleet.Refusal{State: model.StateConflict}), datacenter.Bad, "1 instance is failing"},
		{
			members(fleet.Listed{Node: "a", Down: true, Problems: []string{"down"}}, fleet.Listed{Node: "b", Problems: []string{"disk"}}),
			datacenter.Bad, "1 member is down; 1 member has a problem",
		},
		{facts{Fleet: &fleet.Status{Problems: []string{"unsigned"}}}, datacenter.Bad, "1 problem with the fleet"},
		{inPhase(fleet.Halted), datacenter.Bad, "the roll-out has halted"},
		{inPhase(fleet.RollingBack), datacenter.Bad, "the rollback is not complete"},
	} {
		if got := datacenter.Build(test.facts).Overall(); got.Tone != test.tone || got.String() != test.want {
			t.Errorf("%s: %s; want %s: %s", got.Tone, got, test.tone, test.want)
		}
	}
}
