package outages

import (
	"slices"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

const (
	// In an outage of at least longOutage, whether a lock survives depends on where in its timers
	// a client is, also on the direct side. A busy machine can stretch a short outage that far.
	longOutage = 7 * time.Second
	// The gateway's side fails a long outage if one client fares worse this many times in a row.
	longRounds = 3
)

// compareOutage is compare for a fault of Consul.
func (l *lab) compareOutage(record recorder, outage func()) {
	suspects := clients // those that have fared worse in every round
	for round := 1; ; round++ {
		var isLong bool
		worse := l.worse(l.observe(record, func() {
			began := time.Now()
			outage()
			isLong = time.Since(began) >= longOutage
		}))
		worse = slices.DeleteFunc(worse, func(c *contest) bool { return isLong && !slices.Contains(suspects, c.client) })
		suspects = nil
		for _, c := range worse {
			suspects = append(suspects, c.client)
		}
		for _, c := range l.all() {
			// Vault and consul lock may have stopped renewing a session, which would expire in a later event.
			c.spent = c.spent || isLong && c.client != patroni
		}
		if len(worse) == 0 || !isLong || round == longRounds {
			l.fail(worse)
			return
		}
		l.fill()
	}
}

// compareRestart replaces the registrar of each host, as systemd does: the next starts once the last has exited.
func (l *lab) compareRestart(record recorder, next string) {
	outcomes := l.compare(record, func() {
		for _, h := range l.hosts {
			h.registrar.Stop(l.t)
			h.startRegistrar(next)
		}
		for _, h := range l.hosts {
			testenv.Eventually(l.t, "the new registrar judges", func() bool { return h.registrar.Exited() || h.judges() })
			if h.registrar.Exited() {
				l.t.Fatalf("registrar has exited with %d, and left its clients without an agent", h.registrar.Wait())
			}
		}
	})
	for _, c := range clients {
		g := l.contests[c][gateway]
		if g.rival.Exited() {
			l.t.Errorf("%s: the rival has given up waiting", g)
		}
		// Vault sends its heartbeat as little as 0.1 s before the check expires, so that on a busy machine either side lapses.
		if outcomes[g].lapsed && !outcomes[l.contests[c][direct]].lapsed && c != vault {
			l.t.Errorf("%s: an instance was unhealthy for a moment", g)
		}
	}
}

// compare fails the test if a fault costs the gateway's side a lock that the direct side keeps.
func (l *lab) compare(record recorder, fault func()) map[*contest]outcome {
	outcomes := l.observe(record, fault)
	l.fail(l.worse(outcomes))
	return outcomes
}

func (l *lab) worse(outcomes map[*contest]outcome) (worse []*contest) {
	for _, c := range clients {
		if d, g := l.contests[c][direct], l.contests[c][gateway]; outcomes[d].kept && !outcomes[g].kept {
			worse = append(worse, g)
		}
	}
	return worse
}

func (l *lab) fail(worse []*contest) {
	for _, c := range worse {
		l.t.Errorf("%s lost its lock, and the direct side kept its own", c)
	}
}

// observe takes every contest through a fault. Whoever has kept a lock, the gateway's
// side must then have a leader and healthy instances, as the direct side has.
func (l *lab) observe(record recorder, fault func()) map[*contest]outcome {
	before, outcomes := map[*contest]standing{}, map[*contest]outcome{}
	for _, c := range l.all() {
		before[c] = c.standing()
	}
	fault()
	l.settle()
	for _, c := range l.all() {
		outcomes[c] = c.since(before[c])
		c.moved = !outcomes[c].kept
		record(c, outcomes[c].String())
	}
	for _, c := range []*client{patroni, vault} {
		d, g := l.contests[c][direct], l.contests[c][gateway]
		testenv.Eventually(l.t, d.String()+" has a leader and healthy instances", d.isWhole)
		if !testenv.Poll(g.isWhole) {
			g.spent = true
			l.t.Errorf("%s lacks a leader or a healthy instance, and the direct side has them", g)
		}
	}
	return outcomes
}

// settle waits until what a fault has set off has run its course. Patroni's cycle is the clock:
// it takes as long as the others pause between two tries, and slows with them on a busy machine.
func (l *lab) settle() {
	wanted := map[*patroniMember]int{}
	for _, c := range l.contests[patroni] {
		member := c.holder.(*patroniMember)
		wanted[member] = member.Cycles() + 3
	}
	for member, cycles := range wanted {
		testenv.Eventually(l.t, "Patroni is at rest again", func() bool { return member.Cycles() >= cycles })
	}
}
