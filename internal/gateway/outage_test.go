package gateway

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

// direct leaves out the test's proxy, which would answer for an agent that is down.
func direct(o *Options) { o.Consul.Address = o.Host.(*lab).agent.Address }

func (l *lab) awaitLog(text string) {
	l.Helper()
	testenv.Eventually(l, "the log has "+text, func() bool { return strings.Contains(l.logged(), text) })
}

func TestCallsOutlastARestartOfTheAgent(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{}, direct, func(o *Options) { o.AgentWait = time.Minute })
	l.want(200, register, `{"Name":"old"}`)
	l.agent.Stop()
	var calls sync.WaitGroup
	calls.Go(func() { l.want(200, register, `{"Name":"web"}`) })
	calls.Go(func() { l.want(200, "GET /v1/agent/services", "") })
	calls.Go(func() { l.want(200, "PUT /v1/kv/key", "value") })
	l.awaitLog("the agent does not answer")
	testenv.Must(t, l.agent.Start())
	calls.Wait()
	if s := l.agent.Service(t, "web"); s == nil || !slices.Equal(s.Tags, []string{"judged"}) {
		t.Errorf("the agent has %+v", s)
	}
}

func TestNoAnswerIsMadeUpForAnAgentThatStaysAway(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{}, direct, func(o *Options) { o.AgentWait = time.Millisecond })
	l.want(200, register, `{"Name":"web","Checks":[{"CheckID":"c","TTL":"1h"},{"CheckID":"dropped","TTL":"9h"}]}`)
	l.agent.Stop()
	const noAnswer = 0
	for line, body := range map[string]string{
		register: `{"Name":"web"}`, registerCheck: `{"Name":"d","ServiceID":"web","TTL":"1h"}`, "PUT /v1/agent/service/deregister/web": "",
		"PUT /v1/agent/check/pass/c": "", "PUT /v1/agent/check/pass/dropped": "", "PUT /v1/agent/check/deregister/dropped": "",
		"PUT /v1/session/renew/id": "", "GET /v1/kv/key?index=1": "", "GET /v1/agent/services": "", "GET /v1/agent/monitor": "",
		"PUT /v1/catalog/register": `{"Node":"n","Address":"192.0.2.1","Service":{"Service":"db"}}`, "PUT /v1/txn": `[{"KV":{"Verb":"get","Key":"k"}}]`,
	} {
		l.want(noAnswer, line, body)
	}
	if n := strings.Count(l.logged(), "the agent does not answer"); n != 1 {
		t.Errorf("the outage is logged %d times", n)
	}
}

func TestAllButRegistrationsPassWhileTheHooksLoad(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	l.want(200, register, `{"Name":"web","Check":{"CheckID":"c","TTL":"1h"}}`)
	testenv.Must(t, l.gateway.Close())
	l.gateway, l.hooksLoaded = nil, make(chan struct{})
	l.restart()
	var waiting sync.WaitGroup
	waiting.Go(func() { l.want(403, register, `{"Name":"bad"}`) })
	testenv.Eventually(t, "the registration waits", func() bool { return l.queued() == 1 })
	l.want(200, "PUT /v1/agent/check/pass/c", "")
	l.want(200, "PUT /v1/kv/key", "value")
	l.want(200, "GET /v1/agent/services", "")
	l.want(200, "PUT /v1/agent/service/deregister/web", "")
	close(l.hooksLoaded)
	waiting.Wait()
}

func (l *lab) queued() int {
	l.gateway.queue.mu.Lock()
	defer l.gateway.queue.mu.Unlock()
	return len(l.gateway.queue.waiting)
}

// unacquainted is a host that has never read the agent.
type unacquainted struct {
	*lab
	fresh *consul.Provider
}

func (h unacquainted) Provider() *consul.Provider     { return h.fresh }
func (h unacquainted) Environment() model.Environment { return h.fresh.Known() }

func TestTheFirstRegistrationIsJudgedWithItsNode(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{}, direct, func(o *Options) { o.AgentWait, o.Sweep = time.Minute, time.Hour })
	l.setPolicy(`deny contains "not here" if input.node.datacenter == "dc1"`)
	l.agent.Stop()
	fresh, err := consul.New(consul.Options{Address: l.agent.Address})
	testenv.Must(t, err)
	defer fresh.Close()
	l.opts.Host = unacquainted{l, fresh}
	l.restart()
	var first sync.WaitGroup
	first.Go(func() { testenv.WantText(t, l.want(403, register, `{"Name":"web"}`), "not here") })
	l.awaitLog("the agent does not answer")
	testenv.Must(t, l.agent.Start())
	first.Wait()
}

// slowHooks is a host whose hooks take until release for services named "slow".
type slowHooks struct {
	*lab
	released chan struct{}
	release  func()
	running  atomic.Int64
}

func newSlowLab(t *testing.T) *slowHooks {
	h := &slowHooks{released: make(chan struct{})}
	h.release = sync.OnceFunc(func() { close(h.released) })
	newLab(t, testenv.AgentOptions{}, func(o *Options) {
		h.lab = o.Host.(*lab)
		o.Host, o.QueueWait, o.Sweep = h, time.Minute, time.Hour
	})
	t.Cleanup(h.release)
	return h
}

func (h *slowHooks) Admit(ctx context.Context, req model.Request) model.Decision {
	if req.Service.Name == "slow" {
		h.running.Add(1)
		defer h.running.Add(-1)
		select {
		case <-h.released:
		case <-ctx.Done():
		}
	}
	return h.lab.Admit(ctx, req)
}

func TestManyRegistrationsAtOnceWaitTheirTurnAndHoldUpNoRemoval(t *testing.T) {
	l := newSlowLab(t)
	l.want(200, register, `{"Name":"web","Check":{"CheckID":"c","TTL":"1h"}}`)
	var clients sync.WaitGroup
	for i := range 200 {
		clients.Go(func() { l.want(200, register, fmt.Sprintf(`{"Name":"slow","ID":"slow-%d"}`, i)) })
	}
	testenv.Eventually(t, "all have come", func() bool { return l.queued()+int(l.running.Load()) == 200 })
	l.want(200, "PUT /v1/agent/check/pass/c", "")
	l.want(200, "PUT /v1/agent/service/deregister/web", "")
	l.release()
	clients.Wait()
	if services, err := l.agent.Agent().Services(); len(services) != 200 {
		t.Errorf("the agent has %d services, %v", len(services), err)
	}
}

func TestADeregistrationCancelsEarlierRegistrationsThatAreUnsent(t *testing.T) {
	l := newSlowLab(t)
	l.want(200, register, `{"Name":"web"}`)
	var retries sync.WaitGroup
	for range 20 {
		retries.Go(func() { l.want(200, register, `{"Name":"slow","ID":"web"}`) })
	}
	testenv.Eventually(t, "all have come", func() bool { return len(l.gateway.locks.registrations(model.ScopedID{ID: "web"})) == 20 })
	l.want(200, "PUT /v1/agent/service/deregister/web", "")
	l.release()
	retries.Wait()
	if s := l.agent.Service(t, "web"); s != nil {
		t.Errorf("the agent has %+v", s)
	}
}

func TestADeregistrationFollowsARegistrationThatWasSent(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{})
	var removal sync.WaitGroup
	l.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/register") {
			removal.Go(func() { l.want(200, "PUT /v1/agent/service/deregister/web", "") })
			testenv.Eventually(t, "the removal has come", func() bool { return len(l.proxy.Calls("POST")) > 0 })
		}
		agent.ServeHTTP(w, r)
	})
	l.want(200, register, `{"Name":"web"}`)
	removal.Wait()
	if s := l.agent.Service(t, "web"); s != nil || l.gateway.records.Get(model.ScopedID{ID: "web"}) != nil {
		t.Errorf("the agent has %+v, and the ledger %+v", s, l.gateway.records.Get(model.ScopedID{ID: "web"}))
	}
}

func TestARegistrationIsDroppedWhenItsClientHangsUp(t *testing.T) {
	l := newSlowLab(t)
	ctx, hangUp := context.WithCancel(t.Context())
	go request(ctx, consul.Options{Address: l.opts.Address}, register, `{"Name":"slow"}`)
	testenv.Eventually(t, "it is being judged", func() bool { return l.running.Load() == 1 })
	hangUp()
	testenv.Eventually(t, "it has ended", func() bool { return len(l.gateway.locks.registrations(model.ScopedID{ID: "slow"})) == 0 })
	if writes := l.proxy.Calls("PUT"); len(writes) > 0 {
		t.Errorf("the agent got %q", writes)
	}
}

func TestACheckIsJudgedWithTheVersionThatTheAgentHasAfterACrash(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{}, func(o *Options) { o.Sweep = time.Hour })
	l.setPolicy(`deny contains "no slow check on version 2" if { input.service.port == 82; some c in input.service.checks; c.ttl == "9h" }`)
	store := filepath.Join(l.opts.DataDir, "gateway.db")
	l.want(200, register, `{"Name":"web","Port":81,`+withSidecar+`}`)
	stale := testenv.ReadFile(t, store)
	l.want(200, register, `{"Name":"web","Port":82,`+withSidecar+`}`)
	testenv.Must(t, l.gateway.Close())
	testenv.Must(t, os.WriteFile(store, stale, 0o600))
	l.gateway, l.opts.Host = nil, unlisting{l}
	l.restart()

	testenv.WantText(t, l.want(403, registerCheck, `{"Name":"slow","ServiceID":"web","TTL":"9h"}`), "version 2")
	l.want(200, registerCheck, `{"Name":"u","ServiceID":"web-sidecar-proxy","TTL":"1h"}`)
	if s := l.agent.Service(t, "web"); s.Port != 82 || l.agent.Check(t, "u") == nil || l.agent.Service(t, "web-sidecar-proxy") == nil {
		t.Errorf("the agent has %+v", s)
	}
}

// unlisting is a host with whose token nothing can be read, so that no sweep mends a record.
type unlisting struct{ *lab }

func (h unlisting) Provider() *consul.Provider {
	provider, err := consul.New(consul.Options{Address: "unix://" + filepath.Join(h.opts.DataDir, "none.sock")})
	testenv.Must(h, err)
	return provider
}
