package agent

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"reflect"
	"time"

	"github.com/policy-registrar/registrar/core/internal/engine"
	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

const (
	// catalogAge is the number of resyncs after which a catalog is read again
	// although nothing has changed. Those reads load the servers, so they are rare.
	catalogAge = 30
	// writeGrace is how long a difference must last, since the agent may be just about to sync.
	writeGrace = time.Second
	// statusGrace replaces it if only statuses differ. Having met a server, a
	// healthy agent holds those back for up to 3 s, or longer beyond 128 nodes.
	statusGrace = 5 * time.Second
)

// catalog is how the catalog behind the agent was last seen to follow it.
type catalog struct {
	// listing is the agent's last, until it has been verified. It began at the tick listedAt.
	listing     engine.Listing
	listedAt    int
	private     []model.Ref
	environment model.Environment
	// writes has the keys that were written since, of which the listing is out of date.
	writes map[model.Key]writes
	tick   int

	// entries is nil until the catalog has been read. err is from the last try.
	entries map[model.Key]summary
	err     error
	// age counts the listings since then; mustRead asks for a read whatever it is.
	age         int
	mustRead    bool
	differences map[model.Key]difference
}

type writes struct{ running, endedAt int }

// summary is enough of a service to tell whether agent and catalog agree. Zero is absent.
type summary struct {
	id                 string
	definition, health uint64
}

// difference is one service that agent and catalog disagree on.
type difference struct {
	onAgent summary
	// due is when the grace ends for what the agent now has.
	due time.Time
	// lag is set once the difference has outlasted its grace, or the catalog could not be asked.
	lag *plan.Lag
	// rewritten is set once the service has been registered again for it. More tries
	// would only keep restarting its TTL checks.
	rewritten bool
}

func (c *catalog) nextTick() int {
	c.tick++
	return c.tick
}

func (c *catalog) listed(listing engine.Listing, private []model.Ref, began int) {
	if began < c.listedAt {
		return
	}
	c.mustRead = c.mustRead || !reflect.DeepEqual(listing.Environment, c.environment)
	c.listing, c.environment, c.private, c.listedAt = listing, listing.Environment, private, began
	maps.DeleteFunc(c.writes, func(_ model.Key, w writes) bool { return w.running == 0 && w.endedAt < began })
}

func (c *catalog) beginWrite(w *plan.Write) {
	for _, cover := range w.Covers {
		c.writes[cover.Key] = writes{running: c.writes[cover.Key].running + 1}
	}
}

func (c *catalog) endWrite(w *plan.Write, err error) {
	for _, cover := range w.Covers {
		c.writes[cover.Key] = writes{running: c.writes[cover.Key].running - 1, endedAt: c.nextTick()}
		if err == nil && w.FromCatalog() {
			delete(c.differences, cover.Key)
		}
	}
}

// TokenChanged has the catalog read again, of which the new token may see more.
func (a *Agent) TokenChanged() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.catalog.mustRead = true
}

// Verify implements [engine.Verifier]. It reads the catalog only if the listing differs from the last read, or that is old.
func (a *Agent) Verify(ctx context.Context) engine.Verification {
	provider, hasCatalog := a.Provider.(model.CatalogProvider)
	c, began := &a.catalog, time.Now()
	a.mu.Lock()
	listing := c.listing
	c.listing = engine.Listing{}
	if !hasCatalog {
		a.mu.Unlock()
		return engine.Verification{}
	}
	onAgent, listedAt := a.summaries(listing.Observed), c.listedAt
	c.age++
	mayRead := !errors.Is(c.err, errors.ErrUnsupported)
	read := c.mustRead || c.age > catalogAge || mayRead && (c.entries == nil || c.err != nil || len(c.differing(onAgent)) > 0)
	c.mustRead = false
	a.mu.Unlock()

	var answer model.Listing
	var err error
	if read {
		answer, err = provider.Published(ctx)
	}
	published, _ := a.observe(answer)

	a.mu.Lock()
	defer a.mu.Unlock()
	if read {
		c.err, c.age = err, 0
	}
	if read && err == nil {
		c.entries = a.summaries(published)
	}
	return c.compare(comparison{listing: listing, outdated: listedAt != c.listedAt, onAgent: onAgent, published: published, began: began})
}

// differing leaves out services with tokens of their own, which the catalog hides as the listing does.
func (c *catalog) differing(onAgent map[model.Key]summary) map[model.Key]bool {
	keys := map[model.Key]bool{}
	for _, side := range []map[model.Key]summary{onAgent, c.entries} {
		for key := range side {
			if onAgent[key] != c.entries[key] {
				keys[key] = true
			}
		}
	}
	for _, ref := range c.private {
		delete(keys, Key(ref.Namespace, ref.ID))
	}
	return keys
}

// comparison is one listing of the agent, and the catalog's instances if it was read after that.
type comparison struct {
	listing engine.Listing
	// outdated is set if there has been a later listing meanwhile.
	outdated  bool
	onAgent   map[model.Key]summary
	published map[model.Key]*plan.Observed
	began     time.Time
}

// compare moves each difference on: a new one gets its grace, and one that has outlasted it becomes a lag.
func (c *catalog) compare(now comparison) engine.Verification {
	v := engine.Verification{Lags: map[model.Key]*plan.Lag{}, Err: c.err}
	previous := c.differences
	c.differences = map[model.Key]difference{}
	if errors.Is(c.err, errors.ErrUnsupported) {
		return v
	}
	var agentChecks map[model.Key]bool
	for key := range c.differing(now.onAgent) {
		if agentChecks == nil {
			agentChecks = checksOf(now.listing)
		}
		d, seen := previous[key]
		onAgent := now.onAgent[key]
		_, written := c.writes[key]
		switch unchanged := seen && d.onAgent == onAgent; {
		case written || now.outdated || c.err != nil && onAgent.id == "": // nothing new is known
		case c.err != nil:
			d = difference{onAgent: onAgent, rewritten: d.rewritten}
			d.lag = &plan.Lag{State: model.StatePending, Reason: "the agent has it, but the catalog cannot be read: " + c.err.Error()}
		case d.lag != nil && d.lag.State == model.StateFailing:
			d.onAgent, d.lag = onAgent, describe(onAgent, c.entries[key], now.published[key], agentChecks)
		case unchanged && !d.due.IsZero() && !now.began.Before(d.due):
			d.lag = describe(onAgent, c.entries[key], now.published[key], agentChecks)
			if o := now.listing.Observed[key]; o != nil && !d.rewritten {
				d.rewritten, v.Rewrite = true, append(v.Rewrite, registeredBy(o))
			}
		default:
			if !unchanged { // otherwise what was pending stays so
				d = difference{onAgent: onAgent, rewritten: d.rewritten}
			}
			if d.due.IsZero() {
				d.due = time.Now().Add(grace(onAgent, c.entries[key]))
			}
			if v.Again.IsZero() || d.due.Before(v.Again) {
				v.Again = d.due
			}
		}
		c.differences[key] = d
		if d.lag != nil {
			v.Lags[key] = d.lag
		}
	}
	return v
}

// registeredBy returns the service whose registration writes o: itself, or its parent.
func registeredBy(o *plan.Observed) model.Key {
	if o.Parent != "" {
		return o.Key.With(o.Parent)
	}
	return o.Key
}

func grace(onAgent, inCatalog summary) time.Duration {
	if onAgent.id == inCatalog.id && onAgent.definition == inCatalog.definition {
		return statusGrace
	}
	return writeGrace
}

func checksOf(listing engine.Listing) map[model.Key]bool {
	checks := map[model.Key]bool{}
	for key := range listing.OtherChecks {
		checks[key] = true
	}
	for _, o := range listing.Observed {
		for _, c := range o.Checks {
			checks[o.Key.With(c.ID)] = true
		}
	}
	return checks
}

func describe(onAgent, inCatalog summary, published *plan.Observed, agentChecks map[model.Key]bool) *plan.Lag {
	lag := &plan.Lag{State: model.StateFailing, Published: published, Leftover: onAgent.id == ""}
	if published != nil {
		for _, c := range published.Checks {
			if !agentChecks[published.Key.With(c.ID)] {
				lag.Strays = append(lag.Strays, c.ID)
			}
		}
	}
	switch {
	case lag.Leftover:
		lag.Reason = "the agent has removed it, but the catalog still has it"
	case inCatalog.id == "":
		lag.Reason = "the agent has it, but the catalog does not"
	case len(lag.Strays) > 0:
		lag.Reason = fmt.Sprintf("the catalog still has the check %q, which the agent lacks", lag.Strays[0])
	case onAgent.definition != inCatalog.definition:
		lag.Reason = "the agent has it, but the catalog has another version"
	default:
		lag.Reason = "the catalog does not follow the status of its checks"
	}
	lag.Reason += "; the agent may lack a leader, or the token that it was registered with may be gone"
	return lag
}

var summarySeed = maphash.MakeSeed()

// hash is of one named fact. Hashes are added up, so the order of facts does not count.
func hash(kind string, n int, a, b string) uint64 {
	type fact struct {
		kind, a, b string
		n          int
	}
	return maphash.Comparable(summarySeed, fact{kind, a, b, n})
}

// summaries covers the owner's services, the gateway's included.
func (a *Agent) summaries(observed map[model.Key]*plan.Observed) map[model.Key]summary {
	all := make(map[model.Key]summary, len(observed))
	for key, o := range observed {
		if o.Marks.Owner != a.owner {
			continue
		}
		s := o.Service
		sum := summary{id: s.ID, definition: hash("endpoint", s.Port, s.Name, s.Address)}
		for name, value := range s.Meta {
			sum.definition += hash("meta", 0, name, value)
		}
		for i, tag := range s.Tags {
			if !s.EnableTagOverride {
				sum.definition += hash("tag", i, tag, "")
			}
		}
		for _, c := range o.Checks {
			sum.definition += hash("check", 0, c.ID, c.Notes)
			sum.health += hash("status", 0, c.ID, string(c.Status))
		}
		all[key] = sum
	}
	return all
}
