//go:build unix

package external

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// endpoint is what a check probes.
type endpoint struct {
	url    string
	isDown atomic.Bool
	probes atomic.Int64
}

func newEndpoint(t *testing.T) *endpoint {
	e := &endpoint{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if e.isDown.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		e.probes.Add(1)
	}))
	t.Cleanup(server.Close)
	e.url = server.URL
	return e
}

func (e *endpoint) awaitProbes(t *testing.T, n int64) {
	t.Helper()
	n += e.probes.Load()
	testenv.Eventually(t, "it has been probed", func() bool { return e.probes.Load() >= n })
}

// site is three servers and a client agent, with two instances of a service that have no agent.
type site struct {
	*project
	t       *testing.T
	cluster *testenv.Cluster
	// steady is always up, and flaky as the test says.
	steady, flaky *endpoint
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{t: t, steady: newEndpoint(t), flaky: newEndpoint(t)}
	s.cluster = testenv.NewCluster(t, 3, testenv.AgentOptions{DNS: true, Config: fmt.Sprintf("acl { tokens { default = %q } }", testenv.RootToken)})
	s.project = newProject(t, s.cluster.Client.Address, map[string]string{
		"external/steady.hcl": checked("steady", "192.0.2.1", "db", s.steady.url),
		"external/flaky.hcl":  checked("flaky", "192.0.2.2", "db", s.flaky.url),
	})
	manual := testenv.ReadFile(t, filepath.Join(testenv.Root(), "docs", "external.md"))
	rules := regexp.MustCompile("(?s)\n## ACL policy\n.*?```hcl\n(.*?)```").FindSubmatch(manual)
	s.token = s.cluster.Client.Token(t, "externals", string(rules[1])).SecretID
	return s
}

func (s *site) resolves(address string) bool {
	answer, err := dns.Exchange(new(dns.Msg).SetQuestion("db.service.consul.", dns.TypeA), s.cluster.Client.DNSAddress)
	return err == nil && strings.Contains(answer.String(), address)
}

// revisions change with each write of a status.
func (s *site) revisions() (text string) {
	checks, _, err := s.cluster.Client.Health().Checks("db", &api.QueryOptions{RequireConsistent: true})
	testenv.Must(s, err)
	for _, c := range checks {
		text += fmt.Sprintf("%s is %s as of %d; ", c.Node, c.Status, c.ModifyIndex)
	}
	return text
}

var isTimed = flag.Bool("timed", false, "fail past the limits in time, for which the machine must be idle")

// within fails unless a condition comes to hold after an event, and with -timed unless it does so in time.
func (s *site) within(limit time.Duration, what string, event func(), holds func() bool) {
	s.Helper()
	began := time.Now()
	event()
	testenv.Eventually(s, what, holds)
	took := time.Since(began)
	if s.Logf("%s after %s", what, took.Round(time.Millisecond)); *isTimed && took > limit {
		s.Errorf("that is over %s", limit)
	}
}

// leaderAndStandby starts a process behind a proxy, and once that leads and both instances are in DNS, another.
func (s *site) leaderAndStandby() (leader, standby *daemon, proxy *testenv.Proxy) {
	proxy = testenv.NewProxy(s, s.cluster.Client)
	leader = s.daemon("--consul-addr", proxy.Address)
	testenv.Eventually(s, "both are in DNS", func() bool { return s.resolves("192.0.2.1") && s.resolves("192.0.2.2") })
	standby = s.daemon()
	standby.awaitStandby()
	return leader, standby, proxy
}

// wantSteady waits for a few probes, after which no status may have been written.
func (s *site) wantSteady(before string) {
	s.Helper()
	s.steady.awaitProbes(s.t, 3)
	if now := s.revisions(); now != before {
		s.Errorf("a status was written:\nbefore: %s\nnow:    %s", before, now)
	}
}

func TestProbesAStopAndAKill(t *testing.T) {
	s := newSite(t)
	first, second, proxy := s.leaderAndStandby()
	inDNS := func() bool { return s.resolves("192.0.2.2") }
	s.flaky.awaitProbes(t, 1) // so that the failure waits a whole interval
	s.within(2*time.Second, "the failing endpoint left DNS", func() { s.flaky.isDown.Store(true) }, func() bool { return !inDNS() && s.resolves("192.0.2.1") })
	s.within(2*time.Second, "it came back", func() { s.flaky.isDown.Store(false) }, inDNS)
	s.flaky.isDown.Store(true) // a critical status must not flap either
	testenv.Eventually(t, "it has left again", func() bool { return !inDNS() })

	s.steady.awaitProbes(t, 2) // until the processes have told each other of it
	before := s.revisions()
	proxy.Reset()
	s.steady.awaitProbes(t, 11) // a resync, and some renewals
	for _, call := range proxy.Calls("PUT") {
		if !strings.Contains(call, "session/renew") { // which the servers keep out of their log
			t.Errorf("at rest: %s", call)
		}
	}
	sessions, _, err := s.cluster.Client.Session().List(nil)
	if testenv.Must(t, err); len(sessions) != 3 { // the lock, and one for each process
		t.Errorf("at rest there are %d sessions", len(sessions))
	}
	s.wantSteady(before)

	s.within(3*time.Second, "a standby led after a stop", func() { first.Signal(t, syscall.SIGTERM) }, second.leads)
	s.wantSteady(before)

	third := s.daemon()
	third.awaitStandby()
	s.within(30*time.Second, "a standby led after a kill", func() { second.Signal(t, syscall.SIGKILL) }, third.leads)
	s.wantSteady(before)
	s.within(2*time.Second, "the new leader brought it back", func() { s.flaky.isDown.Store(false) }, inDNS)
}

func TestAFrozenLeaderLandsNothing(t *testing.T) {
	s := newSite(t)
	frozen, standby, proxy := s.leaderAndStandby()
	before := s.revisions()

	// The leader sees a failure, and is frozen with the transaction that reports it on its way.
	held, release, answers := make(chan struct{}, 100), make(chan struct{}), make(chan string, 100)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.URL.Path != "/v1/txn" {
			agent.ServeHTTP(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); !bytes.Contains(body, []byte(`"Check"`)) { // it only counts the processes
			agent.ServeHTTP(w, r)
			return
		}
		held <- struct{}{}
		select {
		case <-release:
		case <-t.Context().Done():
		}
		late, answer := r.WithContext(context.Background()), httptest.NewRecorder()
		late.Body = io.NopCloser(bytes.NewReader(body))
		agent.ServeHTTP(answer, late)
		answers <- fmt.Sprint(answer.Code, answer.Body)
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	})
	s.flaky.isDown.Store(true)
	testenv.Eventually(t, "it reports the failure", func() bool { return len(held) > 0 })
	s.within(30*time.Second, "a standby led after a freeze", func() {
		frozen.Signal(t, syscall.SIGSTOP)
		s.flaky.isDown.Store(false)
	}, standby.leads)

	close(release)
	testenv.WantText(t, <-answers, "409", "failed session check")
	frozen.Signal(t, syscall.SIGCONT)
	frozen.awaitStandby()
	s.wantSteady(before)
	for len(answers) > 0 {
		testenv.WantText(t, <-answers, "409")
	}
}
