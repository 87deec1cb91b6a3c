// Package memory keeps, by name, the services that one process has or had, so that the mode ratchet lets them return.
package memory

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

const (
	// Retention is how long an instance is remembered once it has left.
	Retention = 30 * 24 * time.Hour
	// mendedAfter is how long that is once another version has taken its place. A deployment may be rolled back so long.
	mendedAfter = 10 * time.Minute
	// Of the instances that have left, at most so many are kept for one name, and in all. The first to have left go first.
	maxLeftOfName, maxLeft = 16, 10_000
	// maxLabelled is how many sets of labels from probes are kept for one instance. The oldest goes first.
	maxLabelled = 8
)

// Memory is shared by an engine and a gateway. The zero value is ready.
type Memory struct {
	mu        sync.Mutex
	instances map[model.Key]*instance
	byName    map[model.ScopedID]map[*instance]bool
	left      int
	// loaded is when a file was taken in.
	loaded time.Time
	// changed, unless nil, is signalled when what would be saved has changed.
	changed chan struct{}
}

// instance has the last that was known under one key.
type instance struct {
	key       model.Key
	precedent model.Precedent
	// names are those that it was submitted and registered under.
	names []model.ScopedID
	// violates is set if hooks had something against its submission.
	violates bool
	// until is when it is forgotten. It is zero while it runs.
	until time.Time
	shape string
}

// isWorthSaving is false for a submission that breaks no rule, which its door has again after a restart.
func (in *instance) isWorthSaving() bool { return in != nil && (in.violates || in.precedent.Listed) }

// Admitted takes in a submission that is registered, with the decision of the hooks in force.
func (m *Memory) Admitted(key model.Key, p model.Precedent, d model.Decision) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p.Labelled = m.labelled(key, p, d)
	violates := len(d.Violations)+len(p.Labelled) > 0
	if key.Node != "" && !violates { // a catalog may have very many, and tells of them when it is asked
		m.remove(m.instances[key])
		return
	}
	m.put(&instance{key: key, precedent: p, names: namesOf(d.Service.Namespace, p.Service, d.Service), violates: violates})
}

// labelled returns the labels with which a probed instance has broken a rule, now or earlier. A primary that
// loses a tag when its probe fails must be able to get it back.
func (m *Memory) labelled(key model.Key, p model.Precedent, d model.Decision) (all []model.Service) {
	if known := m.instances[key]; known != nil {
		all = known.precedent.Labelled
	}
	if isProbed := d.Probing != nil || len(p.Probes) > 0; !isProbed || len(d.Violations) == 0 || len(p.Labelled) == 0 {
		return all
	}
	labels := labelsOf(p.Labelled[0])
	if slices.ContainsFunc(all, func(earlier model.Service) bool { return reflect.DeepEqual(earlier, labels) }) {
		return all
	}
	return append(slices.Clone(all[max(0, len(all)+1-maxLabelled):]), labels)
}

func labelsOf(s model.Service) model.Service {
	labels := model.Service{}.WithLabelsOf(s)
	if sidecar := s.Sidecar(); sidecar != nil {
		return labels.WithSidecar(new(labelsOf(*sidecar)))
	}
	return labels
}

// Listed takes in what an agent lists. If a registrar has written it, a submission that is known says more.
func (m *Memory) Listed(key model.Key, p model.Precedent) {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := &instance{key: key, precedent: p, names: namesOf(p.Service.Namespace, p.Service)}
	if known := m.instances[key]; known != nil && p.Edited && !known.precedent.Listed {
		next = &instance{key: key, precedent: known.precedent, names: known.names, violates: known.violates}
	}
	m.put(next)
}

func namesOf(namespace string, versions ...model.Service) (names []model.ScopedID) {
	for _, s := range versions {
		for _, in := range s.Instances() {
			if name := model.NewScopedID(namespace, in.Service.Name); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

func (m *Memory) put(in *instance) {
	in.precedent = withoutTokensAndHealth(in.precedent)
	known := m.instances[in.key]
	if known != nil && known.until.IsZero() && known.violates == in.violates && slices.Equal(known.names, in.names) && reflect.DeepEqual(known.precedent, in.precedent) {
		return
	}
	in.shape = admit.Shape(in.precedent)
	if m.mends(in, known) {
		for other := range m.byName[in.names[0]] {
			if end := time.Now().Add(mendedAfter); other.until.After(end) {
				other.until = end
				m.signal(other)
			}
		}
	}
	m.remove(known)
	// Nomad and Vault send a service before its checks, so a version with fewer may be only half there.
	if known != nil && len(known.precedent.Checks) > len(in.precedent.Checks) {
		known.key, known.until = known.key.With(known.key.ID+" (replaced)"), time.Now().Add(mendedAfter)
		m.remove(m.instances[known.key])
		m.add(known)
	}
	m.add(in)
}

// mends reports whether a submission breaks no rule, and is a version that its name has not had. One that has
// only now become known is not that: it replaces a listing, or a door tells of it after a start. replaced may be nil.
func (m *Memory) mends(in, replaced *instance) bool {
	if in.isWorthSaving() || m.left == 0 || replaced != nil && replaced.precedent.Listed || time.Since(m.loaded) < mendedAfter {
		return false
	}
	for other := range m.byName[in.names[0]] {
		if other.shape == in.shape || len(other.precedent.Checks) > len(in.precedent.Checks) {
			return false
		}
	}
	return true
}

func withoutTokensAndHealth(p model.Precedent) model.Precedent {
	p.Request = model.Request{Service: p.Service.WithoutTokens(), Source: p.Source, Environment: p.Environment, Caller: p.Caller}
	p.Checks = slices.Clone(p.Checks)
	for i := range p.Checks {
		p.Checks[i].Status, p.Checks[i].Output = "", ""
	}
	return p
}

func (m *Memory) add(in *instance) {
	if m.instances == nil {
		m.instances, m.byName = map[model.Key]*instance{}, map[model.ScopedID]map[*instance]bool{}
	}
	m.instances[in.key] = in
	for _, name := range in.names {
		if m.byName[name] == nil {
			m.byName[name] = map[*instance]bool{}
		}
		m.byName[name][in] = true
	}
	if !in.until.IsZero() {
		m.left++
	}
	m.signal(in)
}

// remove takes nil too.
func (m *Memory) remove(in *instance) {
	if in == nil {
		return
	}
	delete(m.instances, in.key)
	for _, name := range in.names {
		if delete(m.byName[name], in); len(m.byName[name]) == 0 {
			delete(m.byName, name)
		}
	}
	if !in.until.IsZero() {
		m.left--
	}
	m.signal(in)
}

func (m *Memory) signal(about *instance) {
	if about.isWorthSaving() {
		select {
		case m.changed <- struct{}{}:
		default:
		}
	}
}

// Left says that an instance is no longer registered.
func (m *Memory) Left(key model.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	in := m.instances[key]
	if in == nil || !in.until.IsZero() {
		return
	}
	in.until, m.left = time.Now().Add(Retention), m.left+1
	m.signal(in)
	var others []*instance
	for other := range m.byName[in.names[0]] {
		if other != in && !other.until.IsZero() && other.shape == in.shape {
			m.remove(other)
		} else if !other.until.IsZero() {
			others = append(others, other)
		}
	}
	m.keepLast(maxLeftOfName, others)
	if m.left > maxLeft {
		m.keepLast(maxLeft*9/10, slices.DeleteFunc(slices.Collect(maps.Values(m.instances)), func(in *instance) bool { return in.until.IsZero() }))
	}
}

func (m *Memory) keepLast(n int, gone []*instance) {
	slices.SortFunc(gone, compareInstances)
	for _, in := range gone[min(n, len(gone)):] {
		m.remove(in)
	}
}

// FinderOf returns a finder of what is or was registered under one key.
func (m *Memory) FinderOf(key model.Key) model.PrecedentFinder {
	return func(context.Context, string, []string) (found []model.Precedent, _ error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if in := m.instances[key]; in != nil && !in.isOver(time.Now()) {
			found = append(found, in.precedent)
		}
		return found, nil
	}
}

func (in *instance) isOver(now time.Time) bool { return !in.until.IsZero() && !now.Before(in.until) }

// Find is a [model.PrecedentFinder]. It returns one instance of each shape, those first that break a rule or may.
func (m *Memory) Find(_ context.Context, namespace string, names []string) (found []model.Precedent, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	byShape, now := map[string]*instance{}, time.Now()
	for _, name := range names {
		for in := range m.byName[model.NewScopedID(namespace, name)] {
			if in.isOver(now) {
				m.remove(in)
			} else if first := byShape[in.shape]; first != nil && compareInstances(in, first) < 0 || first == nil && len(byShape) < 16*admit.MaxShapes {
				byShape[in.shape] = in
			}
		}
	}
	for _, in := range slices.SortedFunc(maps.Values(byShape), compareInstances) {
		found = append(found, in.precedent)
	}
	return found[:min(len(found), admit.MaxShapes)], nil
}

// compareInstances puts those first that break a rule or may, then those that run, and then the last to have left.
func compareInstances(a, b *instance) int {
	rank := func(in *instance) (rank int) {
		if !in.isWorthSaving() {
			rank += 2
		}
		if !in.until.IsZero() {
			rank++
		}
		return rank
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), b.until.Compare(a.until), a.key.Compare(b.key))
}
