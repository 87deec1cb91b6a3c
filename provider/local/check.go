package local

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/probe"
)

// minReapDelay is Consul's.
const minReapDelay = time.Minute

var bySeverity = []model.Health{model.Passing, model.Warning, model.Critical}

// check has timers and no goroutine, so that idle checks cost little.
type check struct {
	model.Check
	owner  *service
	status model.Health
	output string
	streak probe.Streak
	// next is the next probe or the end of the TTL, which is at expires.
	next, reaper *time.Timer
	expires      time.Time
	stopped      bool
}

func duration(text string) time.Duration {
	d, _ := time.ParseDuration(text)
	return d
}

func (k *check) stop() {
	k.stopped = true
	for _, timer := range []*time.Timer{k.next, k.reaper} {
		if timer != nil {
			timer.Stop()
		}
	}
}

// after sets one of the timers of k. The action runs under the lock, unless the timer has been replaced.
func (c *Catalog) after(k *check, timer **time.Timer, d time.Duration, action func()) {
	if *timer != nil {
		(*timer).Stop()
	}
	var own *time.Timer
	own = time.AfterFunc(d, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !k.stopped && *timer == own {
			action()
		}
	})
	*timer = own
}

func (c *Catalog) start(k *check) {
	c.checks[k.ID], k.owner.checks = k, append(k.owner.checks, k)
	switch {
	case k.Type == model.CheckTTL:
		c.startTTL(k, k.expires)
	case k.Type == model.CheckAlias:
		c.aliases.add(k.AliasService, k)
		c.follow(k, k.AliasService)
	case probe.Knows(k.Type):
		c.probeAfter(k, rand.N(probe.Interval(k.Check))) // staggered, so that checks do not run in step
	}
}

func (c *Catalog) dropCheck(k *check) {
	k.stop()
	delete(c.checks, k.ID)
	c.aliases.remove(k.AliasService, k)
	k.owner.checks = slices.DeleteFunc(k.owner.checks, func(other *check) bool { return other == k })
}

// startTTL takes the time that was stored, so that what is served can be stored again unchanged.
func (c *Catalog) startTTL(k *check, expires time.Time) {
	k.expires = expires
	c.after(k, &k.next, time.Until(expires), func() { c.report(k, model.Critical, "TTL expired") })
}

func (c *Catalog) probeAfter(k *check, wait time.Duration) {
	c.after(k, &k.next, wait, func() {
		c.probes.Go(func() {
			result, output := c.prober.Run(c.life, k.Check)

			c.mu.Lock()
			defer c.mu.Unlock()
			if k.stopped {
				return
			}
			before := k.status
			if status, report := k.streak.Count(k.Check, k.status, result); report {
				c.report(k, status, output)
			}
			if k.status != before {
				c.stale[k.owner.ID] = true
				_ = c.saveStale() // the next write tries again
			}
			c.probeAfter(k, probe.Interval(k.Check))
		})
	})
}

// follow gives an alias the worst status among the checks of its target and of the node.
func (c *Catalog) follow(alias *check, targetID string) {
	target := c.services[targetID]
	if target == nil {
		c.report(alias, model.Critical, "the aliased service is not registered")
		return
	}
	worst := 0
	for _, k := range slices.Concat(target.checks, c.services[""].checks) {
		if k != alias {
			worst = max(worst, slices.Index(bySeverity, k.status))
		}
	}
	c.report(alias, bySeverity[worst], "the aliased checks are "+string(bySeverity[worst]))
}

func (c *Catalog) reapAfter(k *check, delay time.Duration) {
	c.after(k, &k.reaper, delay, func() {
		if c.remove(k.owner.ID) != nil {
			c.reapAfter(k, minReapDelay) // an expired TTL has no next result to try again on
		}
	})
}

// report takes in a result. The clock for removal starts at the first critical one.
func (c *Catalog) report(k *check, status model.Health, output string) {
	if delay := duration(k.DeregisterCriticalServiceAfter); status == model.Critical && delay > 0 && k.reaper == nil {
		c.reapAfter(k, max(delay, minReapDelay))
	} else if status != model.Critical && k.reaper != nil {
		k.reaper.Stop()
		k.reaper = nil
	}
	changed := k.status != status // output alone would wake every blocking query at every probe
	k.status, k.output = status, probe.Cut(k.Check, output)
	if changed {
		c.announce(k.owner.ID)
	}
}
