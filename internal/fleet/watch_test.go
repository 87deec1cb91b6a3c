package fleet_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/preview"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// rewritingWeb has a member rewrite some instances of web, which pass.
func (l *lab) rewritingWeb(m *member, ids ...string) {
	effects := fleet.Effects{Judged: len(ids), Rewritten: len(ids)}
	for _, id := range ids {
		effects.Healthy = append(effects.Healthy, fleet.Watched{Service: "web", ID: id})
		l.registerWeb(id, api.HealthPassing)
	}
	m.onPreview(answering(effects, nil))
	m.onSwap(answering(effects, nil))
}

func (l *lab) failWeb(ids ...string) {
	for _, id := range ids {
		testenv.Must(l.t, l.agent.Agent().FailTTL("service:"+id, ""))
	}
	testenv.Eventually(l.t, "the catalog has them critical", func() bool {
		checks, _, _ := l.agent.Health().State(api.HealthCritical, nil)
		return len(checks) >= len(ids)
	})
}

func wantRolledBack(t *testing.T, err error, reason string) {
	t.Helper()
	testenv.WantError(t, err, reason)
	if _, isRolledBack := errors.AsType[*fleet.RolledBack](err); !isRolledBack {
		t.Errorf("it is not rolled back: %v", err)
	}
}

func TestOneSurvivorHidesNoHarm(t *testing.T) {
	l := newLab(t)
	m := l.join(1)[0]
	l.release("a")
	l.rewritingWeb(m, "one", "two", "three")
	p := l.publisher()
	on(p, "watching", func() { l.failWeb("one", "two") })
	wantRolledBack(t, apply(t.Context(), p, l.pack("b"), l.stages(100)), "has lost 2 of the 3 healthy instances")
}

func TestWhatAnEarlierStageHasLostStillCounts(t *testing.T) {
	l := newLab(t)
	members := l.join(2)
	l.release("a")
	l.rewritingWeb(members[0], "one", "two")
	l.rewritingWeb(members[1], "three")
	p := l.publisher()
	on(p, "stage 50%", func() { l.failWeb("one") })
	on(p, "stage 100%", func() { l.failWeb("one", "three") })
	wantRolledBack(t, apply(t.Context(), p, l.pack("b"), l.stages(50, 100)), "has lost 2 of the 3 healthy instances")
}

// reapingCatalog removes what it has shown as critical twice, as Consul does after a minute.
type reapingCatalog struct {
	fleet.Catalog
	lab   *lab
	shown map[model.Key]int
}

func (c reapingCatalog) CriticalIn(ctx context.Context, namespace string) (map[model.Key]string, error) {
	critical, err := c.Catalog.CriticalIn(ctx, namespace)
	for instance := range critical {
		c.shown[instance]++
		if c.shown[instance] == 2 {
			testenv.Must(c.lab.t, c.lab.agent.Agent().ServiceDeregister(instance.ID))
		}
	}
	return critical, err
}

func TestAnInstanceThatIsReapedDuringTheWatchIsLost(t *testing.T) {
	l := newLab(t)
	m := l.join(1)[0]
	l.release("a")
	l.rewritingWeb(m, "one")
	p, rollout := l.publisher(), l.stages(100)
	on(p, "watching", func() { l.failWeb("one") })
	rollout.Catalog = reapingCatalog{rollout.Catalog, l, map[model.Key]int{}}
	rollout.Watch, rollout.HealthPeriod = 4*time.Second, time.Millisecond
	wantRolledBack(t, apply(t.Context(), p, l.pack("b"), rollout), "has lost every healthy instance that the release rewrote: one on lab")
}

func TestAResumedStageStillKnowsWhatWasHealthy(t *testing.T) {
	l := newLab(t)
	m := l.join(1)[0]
	l.release("a")
	l.rewritingWeb(m, "one", "dead1", "dead2")
	l.failWeb("dead1", "dead2")
	b := l.pack("b")
	l.applyUntil("watching", b, 100)
	l.failWeb("one", "dead1", "dead2")

	// As if the member had ended between its swap and its report.
	m.stop()
	l.deleteTree("reports/lab/m0/stage")
	l.start(m.MemberOptions)
	wantRolledBack(t, apply(t.Context(), l.publisher(), b, l.stages(100)), `rewrote: one on lab, by its check "service:one"`)
}

func TestARolloutOutlastsItsLockAndALostAnswer(t *testing.T) {
	l := newLab(t)
	m := l.join(1)[0]
	a, p, proxy := l.release("a"), l.publisher(), testenv.NewProxy(t, l.agent)
	l.rewritingWeb(m, "one")
	p.KV = connect(t, proxy.Address, "")
	var isLost atomic.Bool
	on(p, "watching", func() {
		lock, _, err := l.agent.KV().Get(l.Key(fleet.PublisherKey), nil)
		testenv.Must(t, err)
		must(l.agent.Session().Destroy(lock.Session, nil))
		l.failWeb("one")
		proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			if bytes.Contains(body, []byte(pointerKey)) && !isLost.Swap(true) {
				agent.ServeHTTP(httptest.NewRecorder(), r)
				noLeader(w, r, agent)
			} else {
				agent.ServeHTTP(w, r)
			}
		})
	})
	rollout := l.stages(100)
	rollout.Watch = time.Second
	wantRolledBack(t, apply(t.Context(), p, l.pack("b"), rollout), "has lost every healthy instance")
	if got := l.current().Pointer.Release; got != a.Ref || !isLost.Load() {
		t.Errorf("%v is in force", got)
	}
}

func TestAWatchLastsAsLongAsAChangedCheckNeeds(t *testing.T) {
	l := newLab(t)
	service := model.Service{ID: "web", Name: "web", Checks: []model.Check{{Interval: "1m", Timeout: "5s", FailuresBeforeCritical: 2}}}
	withPort := func(port int) model.Admitter {
		return admit.Func(func(_ context.Context, req model.Request) model.Decision {
			req.Service.Port = port
			return model.Decision{Verdict: model.Allow, Service: req.Service}
		})
	}
	submitted := []model.Submission{{
		Status: model.Status{ID: "web", Entry: &model.Entry{Service: service}}, Running: &service,
		Judge: func(ctx context.Context, hooks model.Admitter) model.Decision {
			return hooks.Admit(ctx, model.Request{Service: service})
		},
	}}
	l.join(1)[0].onSwap(answering(fleet.EffectsOf(preview.Compare(t.Context(), submitted, withPort(0), withPort(1), time.Hour)), nil))

	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	p, rollout, said := l.publisher(), l.stages(100), ""
	p.Progress = func(format string, args ...any) { said += fmt.Sprintf(format, args...) }
	on(p, "watching", kill)
	rollout.FitWatch = true
	testenv.WantError(t, apply(ctx, p, l.pack("a"), rollout), "canceled")
	testenv.WantText(t, said, "watching for 2m10s")
}

func TestAPublisherThatMayNotSeeEveryNodePublishesNothing(t *testing.T) {
	t.Parallel()
	l := labOn(t, testenv.Consul(t, testenv.AgentOptions{ACLs: true}))
	l.join(1)
	narrow := *l
	narrow.KV = connect(t, l.agent.Address, l.agent.Token(t, "publisher", `node "lab" { policy = "read" } service_prefix "" { policy = "read" }
		key_prefix "registrar/" { policy = "write" } session_prefix "" { policy = "write" }`).SecretID)
	rollout := narrow.stages(100)
	testenv.WantError(t, apply(t.Context(), narrow.publisher(), l.pack("a"), rollout), "may not read every node")
	if pointer := l.get(pointerKey); pointer != nil {
		t.Errorf("it has written %s", pointer)
	}
	rollout.Accept = true
	testenv.Must(t, apply(t.Context(), narrow.publisher(), l.pack("a"), rollout))
}

func TestAMemberWithAnotherKeyStopsNoOther(t *testing.T) {
	l := newLab(t)
	dir, opts := t.TempDir(), l.options("stranger")
	testenv.WriteKeys(t, dir+"/other")
	opts.PublicKeyFile, opts.AllowUnsigned = dir+"/other.pem", false
	l.start(opts)
	m := l.start(l.options("m"))
	l.awaitMembers("both are listed", 2, func(fleet.Listed) bool { return true })
	a := l.pack("a")
	err := apply(t.Context(), l.publisher(), a, l.stages(1, 100))
	testenv.WantError(t, err, "has not reached lab/stranger", "not signed")
	if l.awaitRelease(a, m); l.current().Pointer.Stage != nil {
		t.Error("the roll-out is not complete")
	}
}
