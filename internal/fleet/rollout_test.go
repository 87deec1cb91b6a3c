package fleet_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/testenv"
)

var web = model.Service{ID: "web-1", Name: "web"}

func TestAReleaseGoesOutInStages(t *testing.T) {
	l := newLab(t)
	members := l.join(6)
	l.release("a")
	b, p := l.pack("b"), l.publisher()
	members[4].onPreview(answering(fleet.Effects{Rewritten: 1, Healthy: []fleet.Watched{{Service: "web", ID: "web"}}}, nil))
	var stages [][]*member
	on(p, "in force on", func() { stages = append(stages, running(b, members)) })
	testenv.Must(t, apply(t.Context(), p, b, l.stages(1, 10, 50, 100)))
	if len(stages) != 3 || len(stages[1]) != 3 || len(stages[2]) != 6 {
		t.Fatalf("stages: %v", stages)
	}
	if !slices.Equal(stages[0], members[4:5]) {
		t.Error("the first stage is not the member whose service is rewritten")
	}
	for _, m := range members {
		if len(m.history()) != 2 {
			t.Errorf("swaps of %s: %v", m.Owner, m.history())
		}
	}
}

func TestHarmRollsBack(t *testing.T) {
	rewriting := fleet.Effects{Judged: 1, Rewritten: 1, Healthy: []fleet.Watched{{Service: "web", ID: "Web-1"}}}
	for reason, c := range map[string]struct {
		planned, swapped fleet.Effects
		err              error
		watching         func(*lab, *member)
	}{
		"cannot load the release: no such built-in": {err: errors.New("no such built-in")},
		"fleet/team, on web: no team":               {swapped: fleet.Effects{Findings: []audit.Finding{finding(audit.Error, "web")}}},
		"fleet/team, on web: it has trapped": {watching: func(l *lab, m *member) {
			m.HookFailed("fleet/team", web, errors.New("it has trapped"))
			testenv.Eventually(l.t, "it is reported", func() bool { return bytes.Contains(l.get("reports/lab/"+m.Owner+"/stage"), []byte("trapped")) })
		}},
		"has 2 new denials, and its plan had 1, such as db": {planned: denying("web"), swapped: denying("web", "db")},
		`"web" has lost every healthy instance`: {planned: rewriting, swapped: rewriting, watching: func(l *lab, _ *member) {
			l.registerWeb("Web-1", api.HealthCritical)
			l.registerWeb("untouched", api.HealthPassing)
		}},
	} {
		t.Run(reason, func(t *testing.T) {
			l := newLab(t)
			members := l.join(3)
			a, b, p := l.release("a"), l.pack("b"), l.publisher()
			for _, m := range members {
				m.onPreview(answering(c.planned, nil))
				m.onSwap(func(digest string) (fleet.Effects, error) {
					if digest == a.Digest {
						return fleet.Effects{}, nil
					}
					return c.swapped, c.err
				})
			}
			if c.watching != nil {
				on(p, "watching", func() { c.watching(l, running(b, members)[0]) })
			}
			err := apply(t.Context(), p, b, l.stages(1, 100))
			testenv.WantError(t, err, "at the stage of 1%", reason)
			if _, isRolledBack := errors.AsType[*fleet.RolledBack](err); !isRolledBack {
				t.Errorf("the error is a %T", err)
			}
			l.awaitRelease(a, members...)
			if pointer := l.current().Pointer; pointer.Release != a.Ref || pointer.Undoes != b.Digest || pointer.Reason != err.Error() {
				t.Errorf("%+v", pointer)
			}
			if reached := slices.DeleteFunc(members, func(m *member) bool { return len(m.history()) == 1 }); len(reached) > 1 || len(reached) == 1 && !reached[0].isOverridden {
				t.Errorf("%d members have run it, or a brake could hold the way back", len(reached))
			}
		})
	}
}

func (l *lab) registerWeb(id, status string) {
	testenv.Must(l.t, l.agent.Agent().ServiceRegister(&api.AgentServiceRegistration{ID: id, Name: "web", Check: &api.AgentServiceCheck{TTL: "1h", Status: status}}))
	testenv.Eventually(l.t, "it is in the catalog", func() bool {
		checks, _, _ := l.agent.Health().Checks("web", nil)
		return slices.ContainsFunc(checks, func(c *api.HealthCheck) bool { return c.ServiceID == id })
	})
}

func TestWhatWasPlannedIsNoHarm(t *testing.T) {
	l := newLab(t)
	m := l.join(1)[0]
	effects := denying("db")
	effects.Healthy = []fleet.Watched{{Service: "web", ID: "one"}, {Service: "web", ID: "two"}}
	l.registerWeb("one", api.HealthCritical)
	l.registerWeb("two", api.HealthPassing)
	m.onPreview(answering(effects, nil))
	m.onSwap(answering(effects, nil))
	l.awaitRelease(l.release("a"), m)
}

func TestASilentMemberHaltsTheStage(t *testing.T) {
	l := newLab(t)
	members := l.join(3)
	l.release("a")
	l.takeDown(members[0])
	b, rollout := l.pack("b"), l.stages(100)
	testenv.WantError(t, apply(t.Context(), l.publisher(), b, rollout), "halted at 100%", "no answer from lab/m0.")
	_, err := l.plan(l.publisher(), l.pack("c"))
	testenv.WantError(t, err, "is being rolled out")

	// One that is listed as running is waited for, but not for ever.
	testenv.Must(t, l.agent.Agent().PassTTL("registrar:m0", ""))
	l.awaitMembers("none is down", 3, func(m fleet.Listed) bool { return !m.Down })
	p := l.publisher()
	p.Timeout, rollout.SkipSilent = 1, true
	testenv.Must(t, apply(t.Context(), p, b, rollout))
	testenv.WantText(t, fmt.Sprint(must(l.Status(t.Context(), nil)).Members[0].Problems), "it should run release")
	l.awaitRelease(b, l.start(members[0].MemberOptions))
}

func TestAKilledRolloutIsResumed(t *testing.T) {
	l := newLab(t)
	members := l.join(4)
	l.release("a")
	b := l.pack("b")
	l.applyUntil("in force on 1", b, 25, 50, 100)
	first := running(b, members)
	if stage := l.current().Pointer.Stage; len(first) != 1 || stage.Percent != 25 {
		t.Fatalf("%d members run it, at %+v", len(first), stage)
	}
	first[0].stop()
	members[slices.Index(members, first[0])] = l.start(first[0].MemberOptions)
	testenv.Must(t, apply(t.Context(), l.publisher(), b, l.stages(10, 100)))
	l.awaitRelease(b, members...)
	if pointer := l.current().Pointer; pointer.Stage != nil || len(pointer.Before) != 1 || len(first[0].history()) != 2 {
		t.Errorf("%+v, after the swaps %v", pointer, first[0].history())
	}
}

func TestARollbackPreemptsARollout(t *testing.T) {
	l := newLab(t)
	members := l.join(3)
	a, p := l.release("a"), l.publisher()
	on(p, "in force on 1", l.rollback)
	if err := apply(t.Context(), p, l.pack("b"), l.stages(1, 100)); !errors.Is(err, fleet.ErrPreempted) {
		t.Fatal(err)
	}
	l.awaitRelease(a, members...)
}

func TestARollbackOutlastsAStageButNotARelease(t *testing.T) {
	l := newLab(t)
	m := l.join(1)[0]
	a, b := l.release("a"), l.pack("b")
	l.applyUntil("in force on 1", b, 100)
	seen := l.current()
	l.release("b")
	testenv.Must(t, l.publisher().Rollback(t.Context(), seen))
	l.awaitRelease(a, m)
	testenv.WantError(t, l.publisher().Rollback(t.Context(), seen), "nothing was changed")
}

func TestTwoPublishersTakeTurns(t *testing.T) {
	l := newLab(t)
	members := l.join(2)
	a, b, first, second := l.pack("a"), l.pack("b"), l.publisher(), l.publisher()
	isWaiting := make(chan struct{})
	var other sync.WaitGroup
	on(second, "ann has the lock", func() { close(isWaiting) })
	on(first, "stage 50%", func() {
		other.Go(func() {
			if err := apply(t.Context(), second, b, l.stages(100)); err != nil {
				t.Error(err)
			}
		})
		<-isWaiting
	})
	testenv.Must(t, apply(t.Context(), first, a, l.stages(50, 100)))
	other.Wait()
	for _, m := range members {
		if !slices.Equal(m.history(), []string{a.Digest, b.Digest}) {
			t.Errorf("swaps: %v", m.history())
		}
	}
}

func TestAPublisherThatHasLostItsLockWritesNothing(t *testing.T) {
	l := newLab(t)
	p, a := l.publisher(), l.pack("a")
	err := exclusively(t.Context(), p, func(ctx context.Context, c fleet.Current) error {
		lock, _, err := l.agent.KV().Get(l.Key("locks/publisher"), nil)
		testenv.Must(t, err)
		must(l.agent.Session().Destroy(lock.Session, nil))
		defer func() { <-ctx.Done() }()
		return p.Begin(context.WithoutCancel(ctx), c, a.Ref, fleet.Plan{}, l.stages(100))
	})
	testenv.WantError(t, err, "lock was lost")
	if pointer := l.get(pointerKey); pointer != nil {
		t.Errorf("it has written %s", pointer)
	}
}

func TestRightsAreEnoughOrMissed(t *testing.T) {
	t.Parallel()
	l := labOn(t, testenv.Consul(t, testenv.AgentOptions{ACLs: true}))
	as := func(name, rules string) consulapi.Client {
		return connect(t, l.agent.Address, l.agent.Token(t, name, rules).SecretID)
	}
	const registers = `service "registrar" { policy = "write" }` + "\n"
	opts := l.options("m")
	opts.KV = as("member", registers+`key_prefix "registrar/" { policy = "read" }
		key_prefix "registrar/v1/reports/" { policy = "write" }`)
	m := l.start(opts)
	l.awaitMembers("it is listed", 1, func(fleet.Listed) bool { return true })
	p, a := l.publisher(), l.pack("a")
	p.KV = as("publisher", `key_prefix "registrar/" { policy = "write" }
		session_prefix "" { policy = "write" }
		service "registrar" { policy = "read" }
		node_prefix "" { policy = "read" }`)
	testenv.Must(t, apply(t.Context(), p, a, l.stages(100)))
	l.awaitRelease(a, m)

	blind := l.options("blind")
	blind.KV = as("blind", registers)
	l.awaitProblem(l.start(blind), "Permission denied")
	if must(l.IsOpenTo(t.Context(), blind.KV)) || !must(l.IsOpenTo(t.Context(), p.KV)) {
		t.Error("IsOpenTo is wrong")
	}
	p.KV = opts.KV
	testenv.WantError(t, apply(t.Context(), p, a, l.stages(100)), "cannot be taken", "Permission denied")
	testenv.WantError(t, p.Rollback(t.Context(), l.current()), "the token may not use the key")
}

func TestAnErrorOfTheLastReleaseIsNoHarm(t *testing.T) {
	l := newLab(t)
	m := l.join(1)[0]
	m.onSwap(func(string) (fleet.Effects, error) {
		m.HookFailed("fleet/old", web, errors.New("it has trapped"))
		return fleet.Effects{Judged: 1}, nil
	})
	l.release("the fix")
}

func TestAHooksErrorBringsNoSecretIntoKV(t *testing.T) {
	l := newLab(t)
	m := l.join(1)[0]
	l.applyUntil("in force on 1", l.pack("a"), 100)
	m.HookFailed("fleet/team", web, errors.New("cannot parse https://ann:hunter22@db.test/"))
	testenv.Eventually(t, "it is reported", func() bool { return bytes.Contains(l.get("reports/lab/m0/stage"), []byte("cannot parse")) })
	if report := l.get("reports/lab/m0/stage"); bytes.Contains(report, []byte("hunter22")) {
		t.Errorf("%s", report)
	}
}

func TestADamagedStageReportHaltsUntilItIsMended(t *testing.T) {
	l := newLab(t)
	m := l.join(1)[0]
	a, p := l.pack("a"), l.publisher()
	on(p, "watching", func() { l.put("reports/lab/m0/stage", []byte("damaged")) })
	testenv.WantError(t, apply(t.Context(), p, a, l.stages(100)), "halted at 100%", "m0/stage is not a report")
	testenv.Must(t, apply(t.Context(), l.publisher(), a, l.stages(100)))
	l.awaitRelease(a, m)
}

func TestTheFirstStageHasAMemberThatRuns(t *testing.T) {
	l := newLab(t)
	members := l.join(4)
	a := l.pack("a")
	for _, m := range members[1:] {
		l.takeDown(m)
	}
	for i := 0; !ranksLast(a, members); i++ {
		a = l.pack(fmt.Sprint(i))
	}
	p, rollout, first := l.publisher(), l.stages(1, 100), ""
	rollout.SkipSilent = true
	p.Progress = func(format string, args ...any) {
		if line := fmt.Sprintf(format, args...); strings.Contains(line, "in force on") {
			first = cmp.Or(first, line)
		}
	}
	testenv.Must(t, apply(t.Context(), p, a, rollout))
	testenv.WantText(t, first, "in force on 1 ")
}

// ranksLast reports whether the first of some members is the only one that a release reaches in the upper half of the ranks.
func ranksLast(r packed, members []*member) bool {
	half := fleet.Pointer{Release: r.Ref, Stage: &fleet.Stage{Through: "8"}}
	return !slices.ContainsFunc(members, func(m *member) bool { return half.Reaches(fleet.Name(node, m.Owner)) == (m == members[0]) })
}

func TestTheLastFiveReleasesAreKept(t *testing.T) {
	l := newLab(t)
	must(l.plan(l.publisher(), l.pack("only planned")))
	var all []packed
	for i := range 7 {
		all = append(all, l.release(fmt.Sprint(i)))
	}
	if names := must(l.KV.Names(t.Context(), l.Key("releases/"))); len(names) != 5 {
		t.Errorf("kept: %v", names)
	}
	for _, want := range slices.Backward(all[2:]) {
		if got := l.current().Pointer.Release; got != want.Ref {
			t.Fatalf("%v is in force, not %v", got, want.Ref)
		}
		must(l.Fetch(t.Context(), want.Ref, nil))
		l.rollback()
	}
}

func TestARollbackWaitsForAMemberWithOtherProblems(t *testing.T) {
	l := newLab(t)
	opts := l.options("m")
	opts.Host.(*host).problems = []string{"a service is failing"}
	m := l.start(opts)
	l.release("a")
	b := l.release("b")
	l.awaitMembers("its problem is listed", 1, func(m fleet.Listed) bool { return m.Release == b.Digest && len(m.Problems) == 1 })

	c, p, proxy := l.current(), l.publisher(), testenv.NewProxy(t, l.agent)
	p.KV = connect(t, proxy.Address, "")
	m.onSwap(func(string) (fleet.Effects, error) {
		testenv.Poll(func() bool { return len(proxy.Calls("GET /v1/health/")) > 1 || t.Failed() })
		return fleet.Effects{}, nil
	})
	on(p, "still on release", func() { t.Error("it has not waited") })
	testenv.Must(t, p.Rollback(t.Context(), c))
}

func TestAPublisherThatCannotSeeDoesNotGoOn(t *testing.T) {
	t.Parallel()
	l := labOn(t, testenv.Consul(t, testenv.AgentOptions{ACLs: true}))
	l.join(1)[0].onSwap(answering(fleet.Effects{Judged: 1, Healthy: []fleet.Watched{{Service: "web", ID: "web"}}}, nil))
	const nodes, members = `node_prefix "" { policy = "read" } `, `service "registrar" { policy = "read" } `
	for i, c := range []struct{ rules, want string }{
		{nodes, "may not see the members"}, {members, "may not see the members"}, {nodes + members, `may not read the service "web"`},
	} {
		token := l.agent.Token(t, fmt.Sprint("publisher", i), c.rules+`key_prefix "registrar/" { policy = "write" } session_prefix "" { policy = "write" }`)
		blind := *l
		blind.KV = connect(t, l.agent.Address, token.SecretID)
		testenv.WantError(t, apply(t.Context(), blind.publisher(), l.pack("a"), blind.stages(100)), c.want)
	}
}
