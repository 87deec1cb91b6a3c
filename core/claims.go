package core

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// key is a service or check ID as Consul's catalog compares it.
type key string

func keyOf(id string) key { return key(strings.ToLower(id)) }

// claim is one source's declaration of one service.
type claim struct {
	source *sourceState
	entry  *Entry
	// submitted is entry as it came, without its defaults.
	submitted Entry
	// declared is when the entry last changed.
	declared time.Time
	judged   *judgement
}

func (c *claim) provider() string { return cmp.Or(c.entry.Provider, DefaultProvider) }

func (c *claim) place() string { return c.entry.Place() }

// judgement is a decision and the circumstances that it holds for.
type judgement struct {
	decision *Decision
	// targets are what the provider should hold: the service, then its sidecar.
	targets []target
	// admitter and environment are the generations that the decision was made under.
	admitter, environment int
	// expires is when to judge again; errors expire with backoff.
	expires  time.Time
	failures int
}

// sourceState is what one source has declared.
type sourceState struct {
	SourceStatus
	// keep leaves withdrawn services registered.
	keep bool
	// claims has more than one claim for an ID that the source declares twice.
	claims        map[key][]*claim
	completeSince time.Time
	unknown       map[key]bool
	// shrunk is when a service last lost a check, its sidecar or its declaration.
	shrunk map[key]time.Time
}

func newSourceState(info SourceInfo, keep bool) *sourceState {
	return &sourceState{
		SourceStatus: SourceStatus{SourceInfo: info},
		keep:         keep,
		claims:       map[key][]*claim{},
		shrunk:       map[key]time.Time{},
	}
}

// accept takes in a snapshot and returns the keys whose claims changed.
func (s *sourceState) accept(snapshot Snapshot, now time.Time) []key {
	if !s.Complete {
		s.completeSince = now
	}
	s.Reported, s.Complete, s.Problems = now, !snapshot.Partial, snapshot.Problems
	for k, at := range s.shrunk {
		if now.Sub(at) > s.RemovalDelay {
			delete(s.shrunk, k)
		}
	}

	declared := make(map[key][]*Entry, len(snapshot.Entries))
	for i := range snapshot.Entries {
		entry := &snapshot.Entries[i]
		k := keyOf(cmp.Or(entry.Service.ID, entry.Service.Name))
		declared[k] = append(declared[k], entry)
	}
	changed := slices.Collect(maps.Keys(s.unknown))
	s.unknown = map[key]bool{}
	for _, id := range snapshot.Unknown {
		s.unknown[keyOf(id)] = true
	}
	changed = slices.DeleteFunc(changed, func(k key) bool { return s.unknown[k] })
	for k, entries := range declared {
		if s.declare(k, entries, now) {
			changed = append(changed, k)
		}
	}
	for k := range s.claims {
		if declared[k] == nil && s.Complete && !s.unknown[k] {
			delete(s.claims, k)
			s.shrunk[k] = now
			changed = append(changed, k)
		}
	}
	slices.Sort(changed)
	return changed
}

func (s *sourceState) declare(k key, entries []*Entry, now time.Time) (changed bool) {
	old := s.claims[k]
	if len(old) == 1 && len(entries) == 1 && isCopy(&old[0].submitted, entries[0]) {
		return false
	}
	claims := make([]*claim, len(entries))
	changed = len(old) != len(entries)
	for i, submitted := range entries {
		entry := *submitted
		entry.Service = entry.Service.WithDefaults()
		if i < len(old) && sameRequest(old[i].entry, &entry) {
			claims[i] = old[i]
			claims[i].submitted = *submitted
			if !sameSupervision(old[i].entry, &entry) {
				old[i].entry, changed = &entry, true
			}
			continue
		}
		if i < len(old) && lostParts(old[i].entry.Service, entry.Service) {
			s.shrunk[k] = now
		}
		claims[i], changed = &claim{source: s, entry: &entry, submitted: *submitted, declared: now}, true
	}
	s.claims[k] = claims
	return changed
}

// isCopy reports whether b is a, bit for bit, and so shares its maps and slices, which no
// source changes. That holds for most of a new snapshot, and is far quicker to see than equality.
func isCopy(a, b *Entry) bool {
	type bits = [unsafe.Sizeof(Entry{})]byte
	return *(*bits)(unsafe.Pointer(a)) == *(*bits)(unsafe.Pointer(b))
}

// sameRequest reports whether a decision on a also holds for b.
func sameRequest(a, b *Entry) bool {
	return a.Origin == b.Origin && a.Provider == b.Provider && (a.Executor == nil) == (b.Executor == nil) &&
		reflect.DeepEqual(a.Service, b.Service) && reflect.DeepEqual(a.Attributes, b.Attributes)
}

func sameSupervision(a, b *Entry) bool {
	return a.Line == b.Line && identical(a.Executor, b.Executor) && identical(a.Restarter, b.Restarter) &&
		maps.Equal(a.RestartOn, b.RestartOn) && maps.Equal(a.Health, b.Health)
}

// identical is ==, except that values which cannot be compared count as different.
func identical[T comparable](a, b T) bool {
	va := reflect.ValueOf(a)
	return (!va.IsValid() || va.Comparable()) && a == b
}

func lostParts(before, after Service) bool {
	return before.Sidecar() != nil && after.Sidecar() == nil ||
		slices.ContainsFunc(before.AllChecks(), func(c Check) bool { return !declaresCheck(after, c.ID) })
}

func declaresCheck(s Service, id string) bool {
	return slices.ContainsFunc(s.AllChecks(), func(c Check) bool { return keyOf(c.ID) == keyOf(id) })
}

// withdrawalCounts says whether something of service k that the source does not
// declare may be removed now. If only time is lacking, it also says until when.
func (s *sourceState) withdrawalCounts(k key, now time.Time) (ok bool, at time.Time) {
	if !s.Complete || s.unknown[k] {
		return false, time.Time{}
	}
	at = s.completeSince
	if s.shrunk[k].After(at) {
		at = s.shrunk[k]
	}
	if at = at.Add(s.RemovalDelay); at.After(now) {
		return false, at
	}
	return true, time.Time{}
}
