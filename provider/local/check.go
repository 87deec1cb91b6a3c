package local

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Consul's bounds and defaults.
const (
	minInterval        = time.Second
	minReapDelay       = time.Minute
	defaultTimeout     = 10 * time.Second
	defaultOutputBytes = 4096
)

var bySeverity = []core.Health{core.Passing, core.Warning, core.Critical}

// check has timers and no goroutine, so that idle checks cost little.
type check struct {
	core.Check
	owner  *service
	status core.Health
	output string
	// streak counts results in a row: up for passing or warning, down for critical.
	streak int
	// next is the next probe or the end of the TTL, which is at expires.
	next, reaper *time.Timer
	expires      time.Time
	stopped      bool
}

func duration(text string, otherwise time.Duration) time.Duration {
	d, _ := time.ParseDuration(text)
	return cmp.Or(d, otherwise)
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
	case k.Type == core.CheckTTL:
		c.startTTL(k, k.expires)
	case k.Type == core.CheckAlias:
		c.aliases.add(k.AliasService, k)
		c.follow(k, k.AliasService)
	case probes[k.Type] != nil:
		c.probeAfter(k, rand.N(k.interval())) // staggered, so that checks do not run in step
	}
}

func (c *Catalog) dropCheck(k *check) {
	k.stop()
	delete(c.checks, k.ID)
	c.aliases.remove(k.AliasService, k)
	k.owner.checks = slices.DeleteFunc(k.owner.checks, func(other *check) bool { return other == k })
}

func (k *check) interval() time.Duration { return max(duration(k.Interval, 0), minInterval) }

// startTTL takes the time that was stored, so that what is served can be stored again unchanged.
func (c *Catalog) startTTL(k *check, expires time.Time) {
	k.expires = expires
	c.after(k, &k.next, time.Until(expires), func() { c.report(k, core.Critical, "TTL expired") })
}

func (c *Catalog) probeAfter(k *check, wait time.Duration) {
	c.after(k, &k.next, wait, func() {
		c.probes.Go(func() {
			ctx, cancel := context.WithTimeout(c.life, duration(k.Timeout, defaultTimeout))
			defer cancel()
			status, output := probes[k.Type](ctx, k.Check)
			output = redact.Known(output, core.Service{Checks: []core.Check{k.Check}}.Secrets()) // any reader sees it

			c.mu.Lock()
			defer c.mu.Unlock()
			if !k.stopped {
				c.applyThresholds(k, status, output)
				c.probeAfter(k, k.interval())
			}
		})
	})
}

// applyThresholds does as Consul does: the first result counts at once, and a warning is a success.
func (c *Catalog) applyThresholds(k *check, result core.Health, output string) {
	first := k.streak == 0
	if result == core.Critical {
		k.streak = min(k.streak, 0) - 1
	} else {
		k.streak = max(k.streak, 0) + 1
	}
	switch {
	case first, k.streak >= max(k.SuccessBeforePassing, 1), -k.streak >= max(k.FailuresBeforeCritical, 1):
		c.report(k, result, output)
	case k.FailuresBeforeWarning > 0 && -k.streak >= k.FailuresBeforeWarning && k.status == core.Passing:
		c.report(k, core.Warning, output)
	}
}

// follow gives an alias the worst status among the checks of its target and of the node.
func (c *Catalog) follow(alias *check, targetID string) {
	target := c.services[targetID]
	if target == nil {
		c.report(alias, core.Critical, "the aliased service is not registered")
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
func (c *Catalog) report(k *check, status core.Health, output string) {
	if delay := duration(k.DeregisterCriticalServiceAfter, 0); status == core.Critical && delay > 0 && k.reaper == nil {
		c.reapAfter(k, max(delay, minReapDelay))
	} else if status != core.Critical && k.reaper != nil {
		k.reaper.Stop()
		k.reaper = nil
	}
	changed := k.status != status // output alone would wake every blocking query at every probe
	k.status, k.output = status, k.cut(output)
	if changed {
		c.announce(k.owner.ID)
	}
}

func (k *check) cut(output string) string {
	if limit := cmp.Or(max(k.OutputMaxSize, 0), defaultOutputBytes); len(output) > limit {
		return strings.Clone(strings.ToValidUTF8(output[:limit], ""))
	}
	return output
}
