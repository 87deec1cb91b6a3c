package report

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func nodeName(i int) string { return fmt.Sprintf("node%04d", i) }

func wantAtMostLines(t *testing.T, text string, limit int) {
	t.Helper()
	if lines := strings.Count(text, "\n"); lines > limit {
		t.Errorf("%d lines are over %d:\n%.4000s", lines, limit, text)
	}
}

func TestAPlanOfAThousandNodesFitsAScreen(t *testing.T) {
	var found audit.Collector
	for i := range 1000 {
		service := fmt.Sprintf("app%02d", i%50)
		add := func(hook string, kind audit.Kind, message string) {
			found.Add(audit.Finding{Hook: hook, Service: service, Kind: kind, Message: message, Instances: []audit.Instance{{Node: nodeName(i), ID: service}}})
		}
		add("fleet/zone", audit.Rewrite, `+ tags: "dc-dc1"`)
		add("fleet/addresses", audit.Rewrite, fmt.Sprintf(`~ address: "10.0.%d.%d" -> "172.16.%[1]d.%[2]d"`, i/250, i%250))
		if i == 999 {
			add("fleet/addresses", audit.Denied, "no such network")
		}
	}
	var out strings.Builder
	shown := FleetPlan{Plan: fleet.Plan{Members: 1000, Services: 1000, Denied: 1, Rewritten: 999, Findings: found.Findings()}}
	testenv.Must(t, Write(&out, "text", shown, shown.Print))
	wantAtMostLines(t, out.String(), 15)
	testenv.WantText(t, out.String(),
		"fleet/addresses\n  app49  (20 instances on node0049, node0099, node0149 and 17 more)\n    denied: no such network  (app49 on node0999)\n",
		"(980 instances on node0000, node0001, node0002 and 977 more)\n"+`    ~ address: differs by node, such as "10.0.0.0" -> "172.16.0.0" for app00 on node0000`,
		"fleet/zone\n  app00, app01, app02 and 47 more  (1000 instances on node0000, node0001, node0002 and 997 more)\n    + tags: \"dc-dc1\"\n",
		"1000 services on 1000 of 1000 members: 1 newly denied, 999 rewritten")
}

func TestAPlanCountsOnlyTheMembersThatHaveJudged(t *testing.T) {
	var out strings.Builder
	plan := fleet.Plan{Members: 4, Services: 2, Silent: []string{"c"}, Errors: []fleet.MemberError{{Message: "first\nsecond", Members: []string{"a", "b"}}}}
	shown := FleetPlan{Plan: plan}
	testenv.Must(t, Write(&out, "text", shown, shown.Print))
	testenv.WantText(t, out.String(), "error on a, b: first\n  second\n", "no answer from c", "2 services on 1 of 4 members")
}

func TestAPlansExitStatus(t *testing.T) {
	for name, c := range map[string]struct {
		plan       FleetPlan
		skipSilent bool
		want       int
	}{
		"rewrites":            {FleetPlan{Plan: fleet.Plan{Rewritten: 1}}, false, ExitOK},
		"a denial":            {FleetPlan{Plan: fleet.Plan{Denied: 1}}, false, ExitRefused},
		"one denied already":  {FleetPlan{Plan: fleet.Plan{StillDenied: 1}}, false, ExitOK},
		"one not foreseen":    {FleetPlan{Plan: fleet.Plan{Unforeseen: 1}}, false, ExitRefused},
		"a report was cut":    {FleetPlan{Plan: fleet.Plan{Omitted: 1}}, false, ExitRefused},
		"a gap":               {FleetPlan{Plan: fleet.Plan{Gaps: []string{"old"}}}, false, ExitRefused},
		"a hook fails":        {FleetPlan{Plan: fleet.Plan{Findings: []audit.Finding{{Kind: audit.Error}}}}, true, ExitFailed},
		"a silent member":     {FleetPlan{Plan: fleet.Plan{Silent: []string{"a"}}}, false, ExitFailed},
		"a skipped member":    {FleetPlan{Plan: fleet.Plan{Silent: []string{"a"}}}, true, ExitOK},
		"half of the catalog": {FleetPlan{Plan: fleet.Plan{Ungoverned: fleet.Ungoverned{Error: "timeout"}}}, true, ExitRefused},
	} {
		if got := c.plan.ExitStatus(c.skipSilent); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
		if len(c.plan.Silent) == 0 && strings.HasPrefix(c.plan.counts(), "0 newly denied") != (c.want == ExitOK) {
			t.Errorf("%s: it says %q", name, c.plan.counts())
		}
	}
}

func TestTheStatusOfAThousandMembersFitsAScreen(t *testing.T) {
	var s fleet.Status
	for i := range 1000 {
		m := fleet.Listed{Node: nodeName(i), Owner: "default", Version: "1.1.0", Counts: fleet.Counts{Services: 2}}
		if i < 300 {
			m.Problems = []string{fmt.Sprintf("10.0.0.%d refuses connections", i)}
		}
		s.Members = append(s.Members, m)
	}
	var out strings.Builder
	testenv.Must(t, Write(&out, "text", s, func(p *Printer) { p.FleetStatus(NewFleetStatus(datacenter.Build(datacenter.Facts{Fleet: &s}), true)) }))
	wantAtMostLines(t, out.String(), 32)
	testenv.WantText(t, out.String(), "node0300 and 699 more  1.1.0    none     1400", "10.0.0.0 refuses", "and 281 more members", "1000 members, 300 in trouble")
	if FleetExit(s) != ExitFailed {
		t.Error("problems must fail")
	}
}

func TestClaimsShowCollisionsAndDamage(t *testing.T) {
	var entry claims.Entry
	entry.Hook, entry.Key.Key = "fleet/routes", "host a.example"
	for _, holder := range []string{"blue", "green"} {
		use := claims.Use{Member: "node1/default"}
		use.Holder, use.ID = holder, holder
		entry.Uses = append(entry.Uses, use)
	}
	if got := (Claims{claims.List([]claims.Entry{entry})}).ExitStatus(); got != ExitRefused {
		t.Errorf("a collision exits with %d", got)
	}
	listed := Claims{claims.List([]claims.Entry{entry, {Damage: errors.New("not a claim")}})}
	var out strings.Builder
	testenv.Must(t, listed.Write(&out, "text"))
	testenv.WantText(t, out.String(), "green on node1; the key has another holder too", "error: not a claim", "2 claims")
	if got := listed.ExitStatus(); got != ExitFailed {
		t.Errorf("damage exits with %d", got)
	}
}
