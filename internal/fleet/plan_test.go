package fleet_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/preview"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func finding(kind audit.Kind, service string) audit.Finding {
	return audit.Finding{Hook: "fleet/team", Service: service, Kind: kind, Message: "no team", Instances: []audit.Instance{{ID: service}}}
}

func denying(services ...string) fleet.Effects {
	effects := fleet.Effects{Judged: len(services), Denied: len(services)}
	for _, service := range services {
		effects.Findings = append(effects.Findings, finding(audit.Denied, service))
	}
	return effects
}

func answering(effects fleet.Effects, err error) func(string) (fleet.Effects, error) {
	return func(string) (fleet.Effects, error) { return effects, err }
}

func TestAPlanGathersAndChangesNothing(t *testing.T) {
	l := newLab(t)
	members := l.join(5)
	members[0].onPreview(answering(denying("web", "db"), nil))
	members[1].onPreview(answering(denying("web"), nil))
	members[2].onPreview(answering(fleet.Effects{}, errors.New("no such built-in")))
	members[3].onPreview(answering(fleet.Effects{}, errors.New("no such built-in")))
	l.takeDown(members[4])

	plan := must(l.plan(l.publisher(), l.pack("a")))
	if plan.Members != 5 || plan.Denied != 3 || len(plan.Findings) != 2 || plan.Findings[1].Instances[0] != (audit.Instance{Node: node, ID: "web"}) || !plan.Fails() ||
		len(plan.Errors) != 1 || len(plan.Errors[0].Members) != 2 || !slices.Equal(plan.Silent, []string{"lab/m4"}) {
		t.Errorf("%+v", plan)
	}
	if left := must(l.KV.Names(t.Context(), l.Key("published/"))); len(left)+len(members[0].history()) > 0 {
		t.Errorf("published: %v, swaps: %v", left, members[0].history())
	}
}

func TestAReportThatFillsItsKeyArrivesWhole(t *testing.T) {
	l := newLab(t)
	l.ReportSize = 4 << 10
	var services []string
	for i := range 500 {
		services = append(services, fmt.Sprint("web", i))
	}
	l.join(1)[0].onPreview(answering(denying(services...), nil))
	plan := must(l.plan(l.publisher(), l.pack("a")))
	if size := len(l.get("reports/lab/m0/plan")); size > l.ReportSize || plan.Denied != 500 || plan.Omitted != 0 || len(plan.Findings) != 500 {
		t.Errorf("%d bytes, %d denied, %d findings and %d omitted", size, plan.Denied, len(plan.Findings), plan.Omitted)
	}
}

func TestADamagedPlanReportIsAnError(t *testing.T) {
	l := newLab(t)
	members := l.join(3)
	members[0].stop()
	members[1].stop()
	members[2].onPreview(func(string) (fleet.Effects, error) {
		l.put("reports/lab/m0/plan", []byte("damaged"))
		l.put("reports/lab/m1/plan", []byte(`{"format":2}`))
		return fleet.Effects{}, nil
	})
	testenv.WantText(t, fmt.Sprint(must(l.plan(l.publisher(), l.pack("a"))).Errors), "m0/plan is not a report", "m1/plan has the format 2")
}

func TestCompareFindsWhatChanges(t *testing.T) {
	judge := func(denied, moved string) model.Admitter {
		return admit.Func(func(_ context.Context, req model.Request) model.Decision {
			d := model.Decision{Verdict: model.Allow, Service: req.Service}
			switch req.Service.Name {
			case denied, "always":
				d.Verdict, d.Denials = model.Deny, []model.Message{{Hook: "h", Message: "no"}}
			case moved:
				d.Service.Port++
			}
			return d
		})
	}
	var services []model.Submission
	for _, name := range []string{"always", "freed", "denied", "moved", "same"} {
		req := model.Request{Service: model.Service{ID: name, Name: name, Port: 80}}
		services = append(services, model.Submission{
			Status: model.Status{ID: name, Entry: &model.Entry{Service: req.Service}}, Running: &req.Service, Healthy: true,
			Judge: func(ctx context.Context, hooks model.Admitter) model.Decision { return admit.Judge(ctx, hooks, req) },
		})
	}
	effects := fleet.EffectsOf(preview.Compare(t.Context(), services, judge("freed", ""), judge("denied", "moved"), time.Hour))
	var found []string
	for _, f := range effects.Findings {
		found = append(found, f.Service+": "+string(f.Kind))
	}
	if !slices.Equal(found, []string{"denied: denied", "moved: rewrite", "freed: no longer denied"}) || effects.Denied != 1 || effects.Rewritten != 1 ||
		!slices.Equal(effects.Healthy, []fleet.Watched{{Service: "moved", ID: "moved", Unchecked: true}}) {
		t.Errorf("%+v", effects)
	}
}

func TestPlansAreAnsweredWithAClockBehindThePointer(t *testing.T) {
	l := newLab(t)
	l.join(1)
	a := l.release("a")
	l.put(pointerKey, fmt.Appendf(nil, `{"format":1,"payload":{"kind":"pointer","prefix":"registrar","serial":9000000000000000,"release":{"digest":%q,"size":%d}}}`, a.Digest, a.Size))
	for _, content := range []string{"b", "b", "c"} {
		if plan := must(l.plan(l.publisher(), l.pack(content))); len(plan.Silent) > 0 {
			t.Fatalf("%+v", plan)
		}
	}
}

func TestAReportPastItsLimitIsAnError(t *testing.T) {
	l := newLab(t)
	l.ReportSize = 4 << 10
	var effects fleet.Effects
	for range 10_000 {
		effects.Covered = append(effects.Covered, fleet.Covered{Instance: rand.Text()})
	}
	l.join(1)[0].onPreview(answering(effects, nil))
	testenv.WantText(t, fmt.Sprint(must(l.plan(l.publisher(), l.pack("a"))).Errors), "raise limits.report_size")
}
