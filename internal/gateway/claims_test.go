package gateway

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

const claimsTags = `registrar_claims contains {"key": tag, "holder": input.service.name} if some tag in input.service.tags`

// briefGrace frees the keys of a service that has left within a test's patience.
func briefGrace(o *Options) {
	o.Claims = &claims.Table{}
	claims.Configure(o.Claims, "", 200*time.Millisecond)()
}

func tagged(id, key string) string { return fmt.Sprintf(`{"Name":%q,"Tags":[%q]}`, id, key) }

func TestOfManyCallersAtOnceOneGetsAKey(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{})
	l.setPolicy(claimsTags)
	var winners atomic.Int32
	var callers sync.WaitGroup
	for i := range 20 {
		callers.Go(func() {
			status, answer := request(t.Context(), consul.Options{Address: l.opts.Address}, register, tagged(fmt.Sprint("s", i), "k"))
			if status == http.StatusOK {
				winners.Add(1)
			} else {
				testenv.WantText(t, answer, `"k" is held by "s`)
			}
		})
	}
	if callers.Wait(); winners.Load() != 1 {
		t.Errorf("%d have it", winners.Load())
	}
}

func TestAKeyIsOnlyForACallerWhoseWriteMayHaveLanded(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{ACLs: true})
	l.setPolicy(claimsTags)
	root := []string{tokenHeader, testenv.RootToken}
	l.want(http.StatusForbidden, register, tagged("anonymous", "k"))
	if writes := l.proxy.Calls("PUT agent/service/register"); len(writes) > 0 {
		t.Errorf("the key was taken for %q", writes)
	}
	write := func(answer func(http.ResponseWriter, *http.Request, http.Handler)) {
		l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if r.Method != http.MethodPut {
				agent.ServeHTTP(w, r)
				return
			}
			answer(w, r, agent)
		})
	}
	write(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, "no", http.StatusBadRequest)
	})
	l.want(http.StatusBadRequest, register, tagged("refused", "k"), root...)
	write(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		agent.ServeHTTP(discarded{w}, r)
		panic(http.ErrAbortHandler)
	})
	l.want(0, register, tagged("unheard", "k"), root...)
	write(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	l.want(0, register, tagged("lost", "l"), root...)

	l.proxy.Intercept(nil)
	testenv.WantText(t, l.want(http.StatusForbidden, register, tagged("other", "l"), root...), `held by "lost"`, "it is free at")
	l.want(http.StatusOK, register, tagged("lost", "l"), root...)
	testenv.WantText(t, l.want(http.StatusForbidden, register, tagged("other", "k"), root...), `held by "unheard"`)
}

// discarded is an answer that nobody hears.
type discarded struct{ http.ResponseWriter }

func (discarded) WriteHeader(int)             {}
func (discarded) Write(p []byte) (int, error) { return len(p), nil }

func TestARetainedServiceKeepsItsKeyAcrossARestart(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{})
	l.setPolicy(claimsTags)
	l.want(http.StatusOK, register, tagged("first", "k"))
	l.want(http.StatusOK, register, tagged("second", "l"))
	testenv.WantText(t, l.want(http.StatusForbidden, register, tagged("second", "k")), `held by "first"`)
	l.setPolicy(claimsTags + "\n" + `remove_tags contains "l" if input.service.name == "second"`) // which is not made until it registers again
	l.restart()
	testenv.WantText(t, l.want(http.StatusForbidden, register, tagged("third", "l")), `held by "second"`)
}

func TestAHeldServiceIsAskedBackWhenItsKeyIsFreed(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{}, briefGrace)
	l.setPolicy(claimsTags)
	l.want(http.StatusOK, register, tagged("first", "k"))
	l.want(http.StatusForbidden, register, tagged("_nomad-task-1", "k"))
	l.want(http.StatusOK, register, tagged("_nomad-task-1", "k"))
	l.want(http.StatusOK, "PUT /v1/agent/service/deregister/first", "")
	testenv.Eventually(t, "its view differs", func() bool {
		return strings.Contains(l.want(http.StatusOK, "GET /v1/agent/services", ""), "registrar-resubmit")
	})
	l.want(http.StatusOK, register, tagged("_nomad-task-1", "k"))
	if l.agent.Service(t, "_nomad-task-1") == nil {
		t.Error("it is still held")
	}
}

func TestCatalogWritesClaimToo(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{}, briefGrace)
	l.setPolicy(claimsTags)
	external := func(name, key string) string {
		return fmt.Sprintf(`{"Node":"ext","Address":"192.0.2.1","Service":{"Service":%q,"Tags":[%q]}}`, name, key)
	}
	l.want(http.StatusOK, register, tagged("web", "k"))
	testenv.WantText(t, l.want(http.StatusForbidden, "PUT /v1/catalog/register", external("db", "k")), `held by "web"`)
	l.want(http.StatusOK, "PUT /v1/catalog/register", external("db", "l"))
	l.want(http.StatusForbidden, register, tagged("web", "l"))
	l.want(http.StatusOK, "PUT /v1/catalog/deregister", `{"Node":"ext"}`)
	testenv.Eventually(t, "its grace is over", func() bool {
		status, _ := request(t.Context(), consul.Options{Address: l.opts.Address}, register, tagged("web", "l"))
		return status == http.StatusOK
	})

	const both = `[{"Node":{"Verb":"set","Node":{"Node":"n","Address":"192.0.2.1"}}},
		{"Service":{"Verb":"set","Node":"n","Service":{"ID":"a","Service":"a","Tags":["m"]}}},{"Service":{"Verb":"set","Node":"n","Service":{"ID":"b","Service":"b","Tags":["m"]}}}]`
	testenv.WantText(t, l.want(http.StatusForbidden, "PUT /v1/txn", both), `held by "a"`)
	l.want(http.StatusOK, register, tagged("web", "m"))
}

// onWrites stands around the agent's writes whose path has a text.
func (l *lab) onWrites(text string, answer func(http.ResponseWriter, *http.Request, http.Handler)) {
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, text) {
			answer(w, r, agent)
		} else {
			agent.ServeHTTP(w, r)
		}
	})
}

func TestAFailedWriteThatLandedKeepsItsKeys(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{}, func(o *Options) { o.Sweep = time.Hour })
	l.setPolicy(claimsTags + "\n" + `reject_checks contains {"id": c.id, "reason": "no"} if { some c in input.service.checks; c.ttl == "9h" }`)
	refuse := func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, "no", http.StatusBadRequest)
	}

	l.onWrites("register", func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		agent.ServeHTTP(discarded{w}, r)
		panic(http.ErrAbortHandler)
	})
	l.want(0, register, tagged("unheard", "k"))
	l.onWrites("register", refuse)
	l.want(http.StatusBadRequest, register, tagged("unheard", "j"))

	l.onWrites("register", func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		agent.ServeHTTP(discarded{w}, r)
		http.Error(w, "half done", http.StatusInternalServerError)
	})
	l.want(http.StatusInternalServerError, register, tagged("half", "l"))

	l.onWrites("check/deregister", refuse)
	l.want(http.StatusOK, register, `{"Name":"pruned","Checks":[{"CheckID":"a","TTL":"1h"},{"CheckID":"b","TTL":"1h"}]}`)
	l.want(http.StatusBadRequest, register, `{"Name":"pruned","Tags":["m"],"Checks":[{"CheckID":"b","TTL":"9h"}]}`)

	for key, holder := range map[string]string{"k": "unheard", "l": "half", "m": "pruned"} {
		testenv.WantText(t, l.want(http.StatusForbidden, register, tagged("other", key)), fmt.Sprintf("held by %q", holder))
	}
	l.want(http.StatusOK, register, tagged("other", "j"))
}

// slowHost is a lab whose next decision can be held back once it is made.
type slowHost struct {
	*lab
	next atomic.Pointer[func()]
}

func (h *slowHost) use(o *Options) { h.lab, o.Host = o.Host.(*lab), h }

func (h *slowHost) Admit(ctx context.Context, req model.Request) model.Decision {
	d := h.lab.Admit(ctx, req)
	if meanwhile := h.next.Swap(nil); meanwhile != nil {
		(*meanwhile)()
	}
	return d
}

func (l *lab) awaitReview() {
	testenv.Eventually(l, "every record has been reviewed", func() bool { return l.gateway.claims.openCounts() == 0 })
}

func TestARecordThatChangesUnderItsReviewHoldsItsKeys(t *testing.T) {
	t.Parallel()
	var host slowHost
	l := newLab(t, testenv.AgentOptions{}, host.use)
	l.want(http.StatusOK, register, `{"Name":"web","Tags":["k"],"Check":{"CheckID":"c","TTL":"1h"}}`)
	l.awaitReview()
	l.setPolicy(claimsTags)
	l.awaitReview()
	host.next.Store(new(func() { l.want(http.StatusOK, "PUT /v1/agent/check/deregister/c", "") }))
	l.setPolicy(`registrar_claims contains {"key": "new", "holder": input.service.name}`)
	l.awaitReview()
	testenv.WantText(t, l.want(http.StatusForbidden, register, tagged("other", "k")), `held by "web"`)
}

func TestAServiceThatTheOldHooksJudgedHoldsTheKeysOfTheNew(t *testing.T) {
	t.Parallel()
	var host slowHost
	l := newLab(t, testenv.AgentOptions{}, host.use)
	l.awaitReview()
	host.next.Store(new(func() {
		l.setPolicy(claimsTags)
		l.awaitReview()
	}))
	l.want(http.StatusOK, register, tagged("web", "k"))
	testenv.WantText(t, l.want(http.StatusForbidden, register, tagged("other", "k")), `held by "web"`)
}

func TestAKeyThatIsFreedWhileItsLoserIsBeingHeldIsNotMissed(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{}, briefGrace)
	l.setPolicy(claimsTags)
	l.want(http.StatusOK, register, tagged("first", "k"))
	l.want(http.StatusForbidden, register, tagged("_nomad-task-1", "k"))
	var isFreed atomic.Bool
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/authorize") && !isFreed.Swap(true) {
			l.want(http.StatusOK, "PUT /v1/agent/service/deregister/first", "")
		}
		agent.ServeHTTP(w, r)
	})
	l.want(http.StatusOK, register, tagged("_nomad-task-1", "k"))
	testenv.Eventually(t, "its view differs", func() bool {
		return strings.Contains(l.want(http.StatusOK, "GET /v1/agent/services", ""), "registrar-resubmit")
	})
}

func TestASidecarIsShownTheServiceThatHasItsID(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{})
	l.setPolicy(`deny contains $"it is {input.previous.name}'s" if input.previous.name != input.service.name`)
	l.want(http.StatusOK, register, `{"ID":"web-sidecar-proxy","Name":"pay"}`)
	testenv.WantText(t, l.want(http.StatusForbidden, register, `{"Name":"web","Port":80,"Connect":{"SidecarService":{}}}`), "it is pay's")
}

func TestADryRunMakesNobodyWaitForItsClaims(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{}, func(o *Options) { o.QueueWait = time.Second })
	l.setPolicy(claimsTags)
	defer l.gateway.claims.Count()()
	l.want(http.StatusServiceUnavailable, register, tagged("web", "k"))
	all := l.chain.Load().Hooks()
	for i := range all {
		all[i].Mode = hooks.DryRun
	}
	chain, err := hooks.NewChain(hooks.Options{Hooks: all})
	testenv.Must(t, err)
	l.chain.Store(chain)
	l.want(http.StatusOK, register, tagged("web", "k"))
}

// unsteadyHost is a lab that fails the first time it is asked what a service claims.
type unsteadyHost struct {
	*lab
	hasFailed atomic.Bool
}

func (h *unsteadyHost) ClaimsOf(ctx context.Context, req model.Request) ([]model.Claim, error) {
	if !h.hasFailed.Swap(true) {
		return nil, context.DeadlineExceeded
	}
	return h.lab.ClaimsOf(ctx, req)
}

func TestHooksThatFailToTellWhatAServiceClaimsAreAskedAgain(t *testing.T) {
	t.Parallel()
	l := newLab(t, testenv.AgentOptions{}, func(o *Options) { o.Host = &unsteadyHost{lab: o.Host.(*lab)} })
	l.awaitReview()
	l.want(http.StatusOK, register, tagged("web", "k"))
	l.setPolicy(claimsTags + "\n" + `deny contains "retained" if input.service.name == "web"`)
	testenv.Eventually(t, "it holds its key", func() bool { return !l.gateway.claims.AnyIsNew([]model.Claim{{Hook: "test", Key: "k", Holder: "web"}}) })
}
