package outages

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// event is something that happens to both sides at once.
type event struct {
	name string
	// short puts it into the form that `make test` runs.
	short bool
	play  func(*lab, recorder)
}

// The last event ends the lab.
var events = []event{
	{"agent killed for 1 s", true, agentAway(syscall.SIGKILL, time.Second)},
	{"agent stopped for 1 s", false, agentAway(syscall.SIGTERM, time.Second)},
	{"agent killed for 3 s", false, agentAway(syscall.SIGKILL, 3*time.Second)},
	{"agent stopped for 3 s", false, agentAway(syscall.SIGTERM, 3*time.Second)},
	{"server frozen for 3 s", false, serverFrozen(3 * time.Second)},
	{"server frozen for 18 s", false, serverFrozen(18 * time.Second)},
	{"registrar restarted", false, restarted},
	{"registrar upgraded", false, upgraded},
	{"broken policy, and a restart", true, brokenPolicy},
	{"new rewrite, and the recipes' remedies", false, outdated},
	{"new rule, and a switchover", true, switchover},
	{"new rule, and a step-down", false, stepDown},
	{"agent killed for good", true, killedForGood},
}

func agentAway(signal os.Signal, length time.Duration) func(*lab, recorder) {
	return func(l *lab, record recorder) {
		l.compareOutage(record, func() {
			agent := l.hosts[0].agent
			agent.StopWith(signal)
			time.Sleep(length)
			testenv.Must(l.t, agent.Start())
		})
	}
}

func serverFrozen(length time.Duration) func(*lab, recorder) {
	return func(l *lab, record recorder) {
		l.compareOutage(record, func() {
			l.server.Signal(syscall.SIGSTOP)
			time.Sleep(length)
			l.server.Signal(syscall.SIGCONT)
		})
	}
}

func restarted(l *lab, record recorder) { l.compareRestart(record, program) }

func upgraded(l *lab, record recorder) {
	next := filepath.Join(l.t.TempDir(), "registrar")
	testenv.Run(l.t, "", nil, "cp", program, next)
	l.compareRestart(record, next)
}

func brokenPolicy(l *lab, record recorder) {
	for _, h := range l.hosts {
		h.writePolicy(goodPolicy + "deny contains {")
	}
	l.compareRestart(record, program)
	for _, h := range l.hosts {
		h.writePolicy(goodPolicy)
	}
}

// underNewRule runs change under a rule that every running service breaks.
func (l *lab) underNewRule(change func()) {
	for _, h := range l.hosts {
		h.reconfigure(`policy "meta" {
			mode   = "ratchet"
			params = { required = ["team"] }
		}`)
		testenv.Eventually(l.t, "the rule refuses a new service", func() bool { return h.refuses("newcomer") })
	}
	change()
	for _, h := range l.hosts {
		h.reconfigure("")
	}
}

// switchover goes there and back, so that each member registers in each role.
func switchover(l *lab, record recorder) {
	l.underNewRule(func() {
		if l.handOver(patroni, record, requestSwitchover) {
			l.handOver(patroni, record, requestSwitchover)
		}
	})
}

func requestSwitchover(leader, follower contender) {
	leader.(*patroniMember).SwitchOver(follower.(*patroniMember).Patroni)
}

func stepDown(l *lab, record recorder) {
	l.underNewRule(func() {
		l.handOver(vault, record, func(leader, _ contender) {
			v := leader.(*vaultMember)
			testenv.Request(v.t.Context(), "PUT", v.api+"/v1/sys/step-down", "", "X-Vault-Token", v.secrets.RootToken)
		})
	})
}

// handOver has the leader of each side give way, and reports whether the catalog has followed.
func (l *lab) handOver(of *client, record recorder, ask func(leader, follower contender)) (followed bool) {
	var asking sync.WaitGroup
	swapped := map[side]func() bool{}
	for s, c := range l.contests[of] {
		leader, follower := c.holder, c.rival
		if follower.believes() {
			leader, follower = follower, leader
		}
		swapped[s] = func() bool { return c.isListed(follower, leader) }
		c.moved = true
		asking.Go(func() { ask(leader, follower) })
	}
	asking.Wait()
	d, g := l.contests[of][direct], l.contests[of][gateway]
	testenv.Eventually(l.t, d.String()+" is healthy in its new roles", swapped[direct])
	record(d, "healthy")
	if !testenv.Poll(swapped[gateway]) {
		g.spent = true
		record(g, "unhealthy")
		l.t.Errorf("%s is not healthy in its new roles, and the direct side is", g)
		return false
	}
	record(g, "healthy")
	return true
}

// killedForGood lets the rivals take over. Each contest's watch fails the test if the holder still believes by then.
func killedForGood(l *lab, record recorder) {
	l.hosts[0].agent.Stop()
	killed := time.Now()
	for _, c := range l.all() {
		testenv.Eventually(l.t, c.String()+" is taken over", func() bool {
			_, takenAt := c.handover()
			return !takenAt.IsZero() && (c.leads == "" || l.catalog.lists(c.rival.instance(), c.leads))
		})
		heldUntil, takenAt := c.handover()
		record(c, fmt.Sprintf("gave up at %.1f s, rival at %.1f s", max(heldUntil.Sub(killed), 0).Seconds(), takenAt.Sub(killed).Seconds()))
	}
}
