package datacenter_test

import (
	"slices"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/provider/consul"
)

func TestWhatHasRecoveredIsNoLongerStale(t *testing.T) {
	passing, critical := governed("n1", "web-1", "web", model.Passing), governed("n1", "web-1", "web", model.Critical)
	onFailedNode := passing
	onFailedNode.FailingNodeChecks = []model.CheckState{{ID: "serfHealth", Status: model.Critical}}
	seen := time.Unix(1, 0)
	for _, test := range []struct {
		finding stale.Finding
		listed  consul.Instance
		want    string
	}{
		{stale.Finding{Cause: stale.NodeFailed}, onFailedNode, "1 stale"},
		{stale.Finding{Cause: stale.NodeFailed}, passing, "1 healthy"},
		{stale.Finding{Cause: stale.NodeFailed}, critical, "1 critical"},
		{stale.Finding{Cause: stale.LongCritical, CriticalSince: seen}, critical, "1 stale"},
		{stale.Finding{Cause: stale.LongCritical, CriticalSince: seen}, passing, "1 healthy"},
		{stale.Finding{Cause: stale.CatalogOnly, CriticalSince: seen}, passing, "1 healthy"},
		{stale.Finding{Cause: stale.CatalogOnly}, passing, "1 stale"}, // its agent lacks it, so nothing updates its check
	} {
		test.finding.Node, test.finding.Instances = "n1", []stale.Instance{{ID: "web-1"}}
		facts := datacenter.Facts{Catalog: []consul.Instance{test.listed}, Stale: []stale.Finding{test.finding}}
		if got := datacenter.Build(facts).Why("web").Summary; got != test.want {
			t.Errorf("%+v: %q, want %q", test.finding, got, test.want)
		}
	}
}

func TestTheFirstReasonIsThatOfTheCondition(t *testing.T) {
	const check = `check "alive" is critical`
	outdated := fleet.Refusal{ID: "web-1", Name: "web", State: model.StatePending, Outdated: true, Reason: "register it again"}
	retained := fleet.Refusal{ID: "web-1", Name: "web", State: model.StateRetained, Reason: "no"}
	for _, test := range []struct {
		refusal fleet.Refusal
		health  model.Health
		want    []string
	}{
		{outdated, model.Passing, []string{outdated.Reason}},
		{outdated, model.Critical, []string{check, outdated.Reason}},
		{retained, model.Critical, []string{"no", "Consul keeps the version that was last allowed", check}},
	} {
		facts := datacenter.Facts{Catalog: []consul.Instance{governed("n1", "web-1", "web", test.health)}, Refusals: refusedOn("n1", test.refusal)}
		if got := datacenter.Build(facts).Services[0].Instances[0].Reasons(); !slices.Equal(got, test.want) {
			t.Errorf("%q, want %q", got, test.want)
		}
	}
}
