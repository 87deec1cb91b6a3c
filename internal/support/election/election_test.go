package election_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/election"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

type candidate struct {
	election.Election
	// term is the session of the running term, or "".
	term atomic.Value
	stop func()
}

func stand(t *testing.T, address, name string, token model.Secret) *candidate {
	agent, err := consul.New(consul.Options{Address: address, Token: token})
	testenv.Must(t, err)
	c := &candidate{Election: election.Election{Consul: consulapi.Client{Consul: agent}, Key: "locks/test", Name: name}}
	c.term.Store("")
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		c.Run(ctx, func(term context.Context, session string) {
			c.term.Store(session)
			<-term.Done()
			c.term.Store("")
		})
	})
	c.stop = func() { cancel(); running.Wait(); agent.Close() }
	t.Cleanup(c.stop)
	return c
}

func (c *candidate) leads() bool { return c.State().Leading && c.term.Load() != "" }

func TestTheLockPassesOn(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{})
	a := stand(t, agent.Address, "a", "")
	testenv.Eventually(t, "a leads", a.leads)
	b := stand(t, agent.Address, "b", "")
	testenv.Eventually(t, "b knows who leads", func() bool { return b.State() == election.State{Leader: "a"} })

	a.stop()
	testenv.Eventually(t, "b leads", b.leads)
	first := b.term.Load().(string)
	_, err := agent.Session().Destroy(first, nil)
	testenv.Must(t, err)
	testenv.Eventually(t, "b has begun another term", func() bool { return b.leads() && b.term.Load() != first })

	b.stop()
	if sessions, _, err := agent.Session().List(nil); err != nil || len(sessions) > 0 {
		t.Errorf("sessions are left: %v, %v", sessions, err)
	}
}

func TestALeaderThatCannotRenewStepsDown(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.Consul(t, testenv.AgentOptions{}))
	a := stand(t, proxy.Address, "a", "")
	testenv.Eventually(t, "a leads", a.leads)
	proxy.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { http.Error(w, "No cluster leader", 500) })
	testenv.Eventually(t, "a has stepped down, and says why", func() bool { return a.term.Load() == "" && a.State().Err != nil })
	proxy.Intercept(nil)
	testenv.Eventually(t, "a leads again", a.leads)
}

func TestMissingRightsAreReported(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{ACLs: true})
	a := stand(t, agent.Address, "a", model.Secret(agent.Token(t, "keys", `key_prefix "" { policy = "write" }`).SecretID))
	testenv.Eventually(t, "a says why it cannot lead", func() bool {
		err := a.State().Err
		return err != nil && strings.Contains(err.Error(), "Permission denied")
	})
}

func TestAnElectionTakesTheShortestSessionThatTheServersAllow(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{Config: `session_ttl_min = "1m30s"`})
	a := stand(t, agent.Address, "a", "")
	testenv.Eventually(t, "a leads", a.leads)
	if ttl := a.LeaderTTL(t.Context()); ttl != 90*time.Second {
		t.Errorf("the session has the TTL %s", ttl)
	}
}
