package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"time"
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

// catalogView is what the catalog behind a provider was last seen to have.
type catalogView struct {
	entries map[key]summary
	// age counts the listings since it was last asked.
	age  int
	lags map[key]lag
}

// summary is enough of a service to tell whether agent and catalog agree. Zero is absent.
type summary struct {
	id, source         string
	definition, health uint64
}

// lag is a difference between the agent and the catalog.
type lag struct {
	agent, catalog summary
	// due is when the grace ends for what the agent now has.
	due time.Time
	// certain is set once it has outlasted its grace, or the catalog could not be asked.
	certain bool
	// published is the catalog's version, if it has one and has just been read.
	published *instance
	// rewritten is set once the service has been registered again for this lag.
	rewritten bool
	// stray is a check that only the catalog has.
	stray string
	// unread is why the catalog could not be asked.
	unread error
}

func (l lag) grace() time.Duration {
	if l.agent.id == l.catalog.id && l.agent.definition == l.catalog.definition {
		return statusGrace
	}
	return writeGrace
}

func (l lag) status() (State, string) {
	const causes = "; the agent may lack a leader, or the token that it was registered with may be gone"
	switch {
	case l.unread != nil:
		return StatePending, "the agent has it, but the catalog cannot be read: " + l.unread.Error()
	case l.agent.id == "":
		return StateFailing, "the agent has removed it, but the catalog still has it" + causes
	case l.catalog.id == "":
		return StateFailing, "the agent has it, but the catalog does not" + causes
	case l.stray != "":
		return StateFailing, fmt.Sprintf("the catalog still has the check %q, which the agent lacks", l.stray) + causes
	case l.agent.definition != l.catalog.definition:
		return StateFailing, "the agent has it, but the catalog has another version" + causes
	}
	return StateFailing, "the catalog does not follow the status of its checks" + causes
}

// lagOf returns the certain lag of a service that the agent holds, or of its sidecar.
func (v *catalogView) lagOf(k key) (lag, bool) {
	for _, k := range []key{k, k + sidecarSuffix} {
		if l := v.lags[k]; l.certain && l.agent.id != "" {
			return l, true
		}
	}
	return lag{}, false
}

func (h *holdings) strayCheck(published *instance) string {
	if published != nil {
		for _, c := range published.checks {
			if _, onAgent := h.checks[keyOf(c.ID)]; !onAgent {
				return c.ID
			}
		}
	}
	return ""
}

var summarySeed = maphash.MakeSeed()

// summaries covers the owner's services, the gateway's included.
func (h *holdings) summaries(instances map[key]*instance) map[key]summary {
	all := make(map[key]summary, len(instances))
	for k, in := range instances {
		if in.marks.Owner != h.owner {
			continue
		}
		s := in.service
		sum := summary{id: s.ID, source: in.marks.Source}
		add := func(to *uint64, n int, a, b string) { // sums, so that order counts only through n
			*to += maphash.Comparable(summarySeed, struct {
				n    int
				a, b string
			}{n, a, b})
		}
		add(&sum.definition, s.Port, s.Name, s.Address)
		for name, value := range s.Meta {
			add(&sum.definition, -1, name, value)
		}
		for i, tag := range s.Tags {
			if !s.EnableTagOverride {
				add(&sum.definition, i, "", tag)
			}
		}
		for _, c := range in.checks {
			add(&sum.definition, -2, c.ID, c.Notes)
			add(&sum.health, 0, c.ID, string(c.Status))
		}
		all[k] = sum
	}
	return all
}

// compareWithCatalog follows a listing. It reads the catalog only if the listing
// differs from the last read, or that is old, and releases the lock meanwhile.
// It returns the wait for the next listing, shortened if a grace ends sooner.
func (e *Engine) compareWithCatalog(ctx context.Context, h *holdings, wait time.Duration) time.Duration {
	provider, ok := e.opts.Providers[h.Name].(CatalogProvider)
	if !ok {
		return wait
	}
	v, listed, began := &h.catalog, h.summaries(h.services), time.Now()
	private := map[key]bool{}
	for id := range e.privateRefs(h) { // the catalog hides them as the listing does
		private[keyOf(id)] = true
	}
	differing := func() []key {
		return slices.DeleteFunc(keysOf(listed, v.entries), func(k key) bool { return private[k] || listed[k] == v.entries[k] })
	}
	var published map[key]*instance
	mayRead := !errors.Is(h.CatalogErr, errors.ErrUnsupported)
	if v.age++; v.age > catalogAge || mayRead && (v.entries == nil || h.CatalogErr != nil || len(differing()) > 0) {
		published = e.readCatalog(ctx, provider, h)
	}
	if ctx.Err() != nil {
		return wait
	}

	previous := v.lags
	v.lags = map[key]lag{}
	for _, k := range differing() {
		old, seen := previous[k]
		l := lag{
			agent: listed[k], catalog: v.entries[k], published: published[k], stray: h.strayCheck(published[k]),
			unread: h.CatalogErr, rewritten: old.rewritten,
		}
		switch unchanged := seen && old.agent == l.agent; {
		case errors.Is(l.unread, errors.ErrUnsupported):
			continue
		case e.world.busy(k) || !h.touched[k].IsZero() || l.unread != nil && l.agent.id == "": // nothing new is known
			l = old
		case l.unread != nil || old.certain && old.unread == nil:
			l.certain = true
		case unchanged && !old.due.IsZero() && !began.Before(old.due):
			l.certain = true
			e.rewriteOnce(h, k, &l)
		default:
			due := time.Now().Add(l.grace())
			if unchanged { // what was pending stays so
				l = old
			}
			l.due = cmp.Or(l.due, due)
			wait = min(wait, time.Until(l.due))
		}
		v.lags[k] = l
	}
	if changed := keysOf(previous, v.lags); len(changed) > 0 {
		e.reconcileAndUnblock(changed...)
	}
	return wait
}

// readCatalog returns nil if it fails. It releases the lock meanwhile.
func (e *Engine) readCatalog(ctx context.Context, provider CatalogProvider, h *holdings) (published map[key]*instance) {
	var listing Listing
	var err error
	if e.unlocked(func() { listing, err = provider.Published(ctx) }); ctx.Err() != nil {
		return nil
	}
	e.logCatalog(h, err)
	if h.CatalogErr, h.catalog.age = err, 0; err == nil {
		published = h.instancesOf(listing, time.Time{})
		h.catalog.entries = h.summaries(published)
	}
	return published
}

// keysOf returns the keys of two maps, sorted.
func keysOf[T any](a, b map[key]T) []key {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}
