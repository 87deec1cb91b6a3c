package outages

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// client is a program that competes with others of its kind for a lock.
type client struct {
	name, tool string
	// key gives the lock of the contest with a name.
	key   func(contest string) string
	start func(l *lab, h *host, s side, contest string) contender
	// leads and follows are the tags of its instances, if it registers any.
	leads, follows string
}

var clients = []*client{patroni, vault, consulLock}

// contender is one process of a client.
type contender interface {
	// join waits until it holds the lock or waits for it.
	join()
	// believes reports whether it acts as the holder now.
	believes() bool
	// losses counts the times that it has given up the lock, however briefly.
	losses() int
	// instance is its service's ID.
	instance() string
	Exited() bool
	stop()
}

// contest is a holder and its rival, on one side.
type contest struct {
	*client
	lab           *lab
	side          side
	id            string
	holder, rival contender
	stopWatching  func()
	// moved says that the last event has explained a change of the holder, and spent that the contest must be replaced.
	moved, spent bool

	mu sync.Mutex
	// heldUntil is the last time that the holder was seen to believe, and takenAt the first that the rival was.
	heldUntil, takenAt time.Time
}

// fill gives each client a contest on each side, in which the first host holds the lock.
// It replaces those that an event has left otherwise.
func (l *lab) fill() {
	var added []*contest
	for _, c := range clients {
		if d, g := l.contests[c][direct], l.contests[c][gateway]; g != nil && !g.moved && !g.spent && !g.isHeld() && d.isHeld() {
			l.t.Errorf("%s has lost its lock since the last event, and the direct side has not", g)
		}
		for _, s := range []side{direct, gateway} {
			if old := l.contests[c][s]; old != nil && !old.spent && old.isHeld() && !old.rival.Exited() {
				old.moved = false
				continue
			} else if old != nil {
				old.stop()
			}
			l.started++
			next := &contest{client: c, lab: l, side: s, id: fmt.Sprint(s, "-", l.started)}
			next.holder = c.start(l, l.hosts[0], s, next.id)
			l.contests[c][s], added = next, append(added, next)
		}
	}
	for _, c := range added {
		c.holder.join()
		testenv.Eventually(l.t, c.String()+" has a holder", c.holder.believes)
		c.rival = c.start(l, l.hosts[1], c.side, c.id)
		c.stopWatching = testenv.Repeat(c.watch)
		l.t.Cleanup(c.stopWatching)
	}
	for _, c := range added {
		c.rival.join()
	}
	for _, c := range l.all() {
		testenv.Eventually(l.t, c.String()+" is in the catalog", c.isWhole)
	}
}

func (l *lab) all() (all []*contest) {
	for _, c := range clients {
		all = append(all, l.contests[c][direct], l.contests[c][gateway])
	}
	return all
}

func (c *contest) String() string { return fmt.Sprintf("%s (%s)", c.name, c.id) }

// watch asks the holder before and after the rival, so that a handover between two questions is no overlap.
func (c *contest) watch(context.Context) {
	held, taken := c.holder.believes(), c.rival.believes()
	if held && taken && c.holder.believes() && c.rival.believes() {
		c.lab.t.Errorf("%s: two believe that they hold the lock", c)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if held {
		c.heldUntil, c.takenAt = time.Now(), time.Time{}
	}
	if taken && c.takenAt.IsZero() {
		c.takenAt = time.Now()
	}
}

func (c *contest) handover() (heldUntil, takenAt time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.heldUntil, c.takenAt
}

// session is the one that has the lock on the server, or "".
func (c *contest) session() (id string) {
	testenv.Eventually(c.lab.t, "the server answers", func() bool {
		pair, _, err := c.lab.server.KV().Get(c.key(c.id), nil)
		if pair != nil {
			id = pair.Session
		}
		return err == nil
	})
	return id
}

func (c *contest) isHeld() bool { return c.holder.believes() && c.session() != "" }

// isWhole reports whether one of the two leads, and the catalog has both healthy and in their roles.
func (c *contest) isWhole() bool {
	return c.isListed(c.holder, c.rival) || c.isListed(c.rival, c.holder)
}

func (c *contest) isListed(leader, follower contender) bool {
	catalog := c.lab.catalog
	listed := catalog.lists(leader.instance(), c.leads) && catalog.lists(follower.instance(), c.follows)
	return (listed || c.leads == "") && leader.believes()
}

// standing is what an event may change in a contest.
type standing struct {
	session        string
	losses, lapses int
}

func (c *contest) standing() standing {
	lapses := c.lab.catalog.lapsesOf(c.holder.instance()) + c.lab.catalog.lapsesOf(c.rival.instance())
	return standing{c.session(), c.holder.losses(), lapses}
}

// outcome is how a contest has fared.
type outcome struct {
	// kept means that the same session has the lock, and that its holder never gave it up.
	kept bool
	// lapsed means that an instance was critical or gone for a moment.
	lapsed bool
}

func (o outcome) String() string {
	switch {
	case !o.kept:
		return "lost"
	case o.lapsed:
		return "kept, lapsed"
	}
	return "kept"
}

func (c *contest) since(before standing) outcome {
	now := c.standing()
	return outcome{now.session == before.session && now.losses == before.losses && c.holder.believes(), now.lapses > before.lapses}
}

func (c *contest) stop() {
	c.stopWatching()
	c.rival.stop()
	c.holder.stop()
}
