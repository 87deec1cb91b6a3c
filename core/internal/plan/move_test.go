package plan_test

import (
	"errors"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

const removed = waiting + " | remove withdrawn web from consul"

func TestAWithdrawalWaitsForOtherSources(t *testing.T) {
	const mayHaveMoved = `withdrawn: kept, since it may have moved to source "other", which `
	// beside withdraws web from a source of one kind, beside a source of another kind in some state.
	beside := func(from, kind string, state func(*plan.Source)) func(*world) {
		return func(w *world) {
			w.ours(service("web"))
			other := w.addSource("other")
			w.files.Kind, other.Kind = from, kind
			state(other)
		}
	}
	sure := func(*plan.Source) {}
	broken := func(s *plan.Source) { s.Complete = false }
	unknown := func(s *plan.Source) { s.Unknown = plan.IDs{"web": true} }
	silentFor := func(d time.Duration) func(*plan.Source) {
		return func(s *plan.Source) { s.Complete, s.Reported, s.Started = false, time.Time{}, now.Add(-d) }
	}
	table{
		"a peer that is sure":   {given: beside("file", "file", sure), want: removed},
		"a peer with an error":  {given: beside("file", "file", broken), want: mayHaveMoved + "could not be read in full"},
		"a peer of a new kind":  {given: beside("file", "git", broken), want: mayHaveMoved + "could not be read in full"},
		"a peer that is silent": {given: beside("file", "file", silentFor(time.Hour)), want: mayHaveMoved + "has not reported yet"},
		"a peer that has just been mended": {
			given: beside("file", "file", func(s *plan.Source) { s.CompleteSince = now.Add(-time.Second) }),
			want:  waiting + `, until source "other" has been without it for 2s | wake in 1s`,
		},
		"a peer whose folder is being filled": {
			given: beside("file", "file", func(s *plan.Source) { s.BrakedUntil, s.MassRemovalDelay = now.Add(time.Minute), time.Hour }),
			want:  waiting + `, for 1h0m0s, since source "other" has withdrawn over half of its services | wake in 1m0s`,
		},

		"Docker that is down":                 {given: beside("file", "docker", broken), want: removed},
		"a container beside a broken file":    {given: beside("docker", "file", broken), want: removed},
		"workloads that are not restored":     {given: beside("workload", "workload", broken), want: removed},
		"Docker that is unsure of the ID":     {given: beside("file", "docker", unknown), want: mayHaveMoved + "cannot tell whether it still has this ID"},
		"Docker that has just been started":   {given: beside("file", "docker", silentFor(time.Second)), want: mayHaveMoved + "has not reported yet | wake in 9s"},
		"Docker that hangs":                   {given: beside("file", "docker", silentFor(10*time.Second)), want: removed},
		"a container that is gone at a start": {given: beside("docker", "file", silentFor(0)), want: mayHaveMoved + "has not reported yet | wake in 10s"},
		"a container that was seen to end": {
			given: func(w *world) {
				beside("docker", "file", silentFor(0))(w)
				w.record("web").Shrunk = now.Add(-time.Minute)
			},
			want: removed,
		},
		"Docker that declared it before a reload": {
			given: beside("file", "docker", func(s *plan.Source) { s.Complete, s.Dropped = false, plan.IDs{"web": true} }),
			want:  mayHaveMoved + "could not be read in full",
		},
	}.run(t)
}

func TestEveryWaitOfAWithdrawalHasItsReason(t *testing.T) {
	web := service("web")
	table{
		"a registry that is down": {
			given: func(w *world) { w.ours(web); w.Registries[0].Err = errors.New("down") },
			want:  waiting + ", until consul can be read",
		},
		"a source that is silent": {
			given: func(w *world) { w.ours(web); w.files.Complete, w.files.Reported = false, time.Time{} },
			want:  "withdrawn: kept, since its source has not reported yet",
		},
		"a sidecar waits for a peer": {
			given: func(w *world) { w.ours(meshed()); w.allow(web); w.addSource("other").Complete = false },
			want: `synced: its sidecar "web-sidecar-proxy" is kept, since it may have moved to source "other", ` +
				"which could not be read in full",
		},
		"a check waits for its source": {
			given: func(w *world) { w.ours(service("web", "a")); w.allow(web); w.files.Complete = false },
			want:  `synced: check "a" is kept, since its source could not be read in full`,
		},
		"a check waits for no peer": {
			given: func(w *world) { w.ours(service("web", "a")); w.allow(web); w.addSource("other").Complete = false },
			want:  writing + "remove withdrawn a from consul",
		},
	}.run(t)
}

func TestAWithdrawalWaitsForItsSuccessorOnAnotherNode(t *testing.T) {
	const old, kept = "a//web", "withdrawn: kept until /b/web is registered, which is declared at web.hcl and may be meant in its place"
	// towards withdraws web from the node a, at 192.0.2.1, and declares it on b.
	towards := func(address string, edit func(*world, *plan.Desired)) func(*world) {
		return func(w *world) {
			w.listNode("a", "192.0.2.1")
			w.registerOn("a", external("web"))
			edit(w, w.declareOn(model.Node{Name: "b", Address: address}, external("web")))
		}
	}
	allowed := func(*world, *plan.Desired) {}
	denied := func(_ *world, d *plan.Desired) { d.Judgement.Decision.Verdict = model.Deny }
	inConflict := func(w *world, _ *plan.Desired) { w.Registries[0].Nodes["b"] = plan.ListedNode{HasAgent: true} }
	const same, another = "192.0.2.1", "192.0.2.2"
	table{
		"not judged":  {id: old, given: towards(another, func(_ *world, d *plan.Desired) { d.Judgement = nil }), want: kept},
		"not written": {id: old, given: towards(another, allowed), want: kept},
		"with an error": {
			id: old, want: kept,
			given: towards(another, func(_ *world, d *plan.Desired) { d.Judgement.Decision.Verdict = model.Error }),
		},
		"registered": {
			id: old, want: removed,
			given: towards(another, func(w *world, _ *plan.Desired) { w.registerOn("b", external("web")) }),
		},
		"another instance, denied":       {id: old, given: towards(another, denied), want: removed},
		"another instance, in conflict":  {id: old, given: towards(another, inConflict), want: removed},
		"the same instance, denied":      {id: old, given: towards(same, denied), want: kept},
		"the same instance, in conflict": {id: old, given: towards(same, inConflict), want: kept},
		"another port of that host, denied": {
			id: old, want: removed,
			given: towards(same, func(w *world, d *plan.Desired) { denied(w, d); d.Judgement.Decision.Service.Port++ }),
		},
		"denied, before the old node has been listed": {
			id: old, want: kept,
			given: towards(another, func(w *world, d *plan.Desired) { denied(w, d); delete(w.Registries[0].Nodes, "a") }),
		},
		"of a peer": {
			id: old, want: kept,
			given: towards(another, func(w *world, d *plan.Desired) { d.Source = w.addSource("other") }),
		},
		"of a container": {
			id: old, want: removed,
			given: towards(another, func(w *world, d *plan.Desired) { d.Source = w.addSource("other"); d.Source.Kind = "docker" }),
		},
	}.run(t)
}

func TestAServiceLeavesItsAgentOnlyOnceItIsHealthyInTheCatalog(t *testing.T) {
	moving := func(old, next model.Health, port int) func(*world) {
		return func(w *world) {
			moved := service("web", "a")
			moved.Port += port
			w.declareOn(model.Node{Name: "b"}, moved)
			w.registerOn("b", moved).Checks[0].Status = next
			w.ours(service("web", "a")).Observed.Checks[0].Status = old
		}
	}
	table{
		"not yet probed": {
			given: moving(model.Passing, model.Critical, 0),
			want:  "withdrawn: kept until /b/web is healthy, which is declared at web.hcl and may be meant in its place",
		},
		"passing":          {given: moving(model.Passing, model.Passing, 0), want: removed},
		"down in both":     {given: moving(model.Critical, model.Critical, 0), want: removed},
		"another instance": {given: moving(model.Passing, model.Critical, 1), want: removed},
	}.run(t)
}

func TestAWithdrawalWaitsForItsSuccessorInAnotherNamespace(t *testing.T) {
	const kept = "withdrawn: kept until prod/web is registered, which is declared at web.hcl and may be meant in its place"
	inProd := func(kind string, verdict model.Verdict) func(*world) {
		return func(w *world) {
			d := w.allow(service("web"))
			w.record("web").Desired, w.record("/prod/web").Desired = nil, []*plan.Desired{d}
			w.ours(service("web"))
			d.Judgement.Decision.Verdict = verdict
			if kind != "its own" {
				d.Source = w.addSource("other")
				d.Source.Kind = kind
			}
		}
	}
	table{
		"not written":           {given: inProd("its own", model.Allow), want: kept},
		"denied":                {given: inProd("its own", model.Deny), want: kept},
		"a peer's, not written": {given: inProd("file", model.Allow), want: kept},
		"a peer's, denied":      {given: inProd("file", model.Deny), want: removed},
		"a container's, whose namespace is not known": {
			given: inProd("docker", model.Error),
			want:  "withdrawn: kept until hooks have given a namespace to the service that is declared at web.hcl",
		},
		"a legacy service waits too": {
			given: func(w *world) {
				inProd("file", model.Error)(w)
				w.unmarked(service("web"))
				w.LegacyPrefixes = []string{"w"}
			},
		},
	}.run(t)
}
