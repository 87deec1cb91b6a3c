package fleet_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// retrying is a process with a client that keeps being refused, each time with a later time in the reason.
type retrying struct {
	consulapi.Consul
	looks, writes atomic.Int64
}

func (r *retrying) refusals() ([]fleet.Refusal, bool) {
	r.looks.Add(1)
	now := time.Now()
	reason := "frozen at " + now.Format(time.RFC3339Nano)
	return []fleet.Refusal{{ID: "web", Name: "web", State: model.StateDenied, Since: now, Reason: reason}}, true
}

func (r *retrying) Call(ctx context.Context, method, path string, query url.Values, body any) ([]byte, uint64, error) {
	if method != http.MethodGet && strings.HasPrefix(path, "kv/") {
		r.writes.Add(1)
	}
	return r.Consul.Call(ctx, method, path, query, body)
}

func (l *lab) awaitRefusals(n int) (all []fleet.Refusals) {
	l.t.Helper()
	testenv.Eventually(l.t, fmt.Sprint(n, " members have published"), func() bool {
		all, _ = l.ReadRefusals(l.t.Context())
		return len(all) == n
	})
	return all
}

func TestManyMembersWriteTheirRefusalsOnce(t *testing.T) {
	const size = 20
	l := newLab(t)
	var members []*member
	var processes []*retrying
	for i := range size {
		process, opts := &retrying{Consul: l.KV.Consul}, l.options(fmt.Sprint("m", i))
		opts.KV, opts.Refusals = consulapi.Client{Consul: process}, process.refusals
		members, processes = append(members, l.start(opts)), append(processes, process)
	}
	wantWrites := func(when string, want int64) {
		t.Helper()
		for _, process := range processes {
			process.looks.Store(0)
		}
		testenv.Eventually(t, "each member has looked twice", func() bool {
			for _, m := range members {
				m.StatusChanged()
			}
			return !slices.ContainsFunc(processes, func(p *retrying) bool { return p.looks.Load() < 2 })
		})
		for i, process := range processes {
			if got := process.writes.Load(); got != want {
				t.Errorf("%s, m%d has written %d times, want %d", when, i, got, want)
			}
		}
	}
	l.awaitRefusals(size)
	wantWrites("at rest", 1)

	for i, m := range members {
		m.stop()
		members[i] = l.start(m.MemberOptions)
	}
	wantWrites("after a restart", 1)

	l.awaitRelease(l.release("one"), members...)
	l.deleteTree("")
	l.awaitRefusals(size)
	wantWrites("after the prefix was lost", 2)
}

func TestABadListSpoilsOnlyItself(t *testing.T) {
	l := newLab(t)
	l.put("refusals/", nil)
	l.put("refusals/a/default", []byte(`{"format":1,"node":"A","owner":"default","services":[{"name":"web"}]}`))
	l.put("refusals/b/default", []byte(`{"format":1,"node":"a","owner":"default","services":[{"name":"forged"}]}`))
	l.put("refusals/c/default", []byte(`{"format":2,"services":{}}`))
	l.put("refusals/d/default", []byte(`{"format":1,`))
	var got []string
	for _, list := range l.awaitRefusals(4) {
		got = append(got, fmt.Sprint(list.Member(), " ", len(list.Services), " ", strings.TrimPrefix(list.Unreadable, l.Key("refusals/"))))
	}
	want := []string{
		"a/default 1 ", "b/default 0 b/default names another member",
		"c/default 0 c/default has the format 2, and this registrar reads 1; upgrade it", "d/default 0 d/default is not a list of refusals",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestATokenThatSeesPartOfTheFleetIsTold(t *testing.T) {
	t.Parallel()
	l := labOn(t, testenv.Consul(t, testenv.AgentOptions{ACLs: true}))
	l.join(2)
	l.applyUntil("stage 50%", l.pack("one"), 50, 100)
	l.put("refusals/lab/default", []byte(`{"format":1,"node":"lab","owner":"default"}`))
	narrow := l.Fleet
	narrow.KV = connect(t, l.agent.Address, l.agent.Token(t, "narrow", `service "registrar" { policy = "read" }
		node "lab" { policy = "read" }
		key "registrar/v1/locks/coordinator" { policy = "read" }
		key_prefix "registrar/v1/published/" { policy = "list" }
		key_prefix "registrar/v1/refusals/lab/" { policy = "write" }`).SecretID)

	_, err := narrow.ReadRefusals(t.Context())
	testenv.WantError(t, err, `key_prefix "registrar/v1/refusals/" { policy = "list" }`)
	s, err := narrow.Status(t.Context(), nil)
	testenv.Must(t, err)
	if !s.IsPartial || s.Progress.Phase != fleet.Staged || l.status().IsPartial {
		t.Errorf("the status is %+v", s)
	}
	testenv.WantText(t, s.Progress.Detail, "is not known", `key "registrar/v1/locks/publisher"`)
}
