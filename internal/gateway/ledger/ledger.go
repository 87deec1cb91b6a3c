package ledger

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/store"
)

// storeFormat is the version of a Record as JSON. A change that an older reader would misread needs a migration.
const storeFormat = 1

// Ledger is the store of records, with a copy in memory that serves all reads. It is safe for
// concurrent use, but the caller must not make two changes to one ID at once.
type Ledger struct {
	store *store.Store[*Record]
	log   hclog.Logger

	mu               sync.RWMutex
	byID, byPublicID map[model.ScopedID]*Record
	// byCheck has service IDs, by the key of a check. A check that the agent lacks can share its ID with any other.
	byCheck map[model.Key][]model.ScopedID
	// byKey has the IDs that the catalog takes for one, since it ignores case.
	byKey map[model.Key][]model.ScopedID
	// unsaved has the IDs whose records on disk are out of date.
	unsaved map[model.ScopedID]bool
}

// Open reads a ledger, which must be closed.
func Open(path string, log hclog.Logger) (*Ledger, error) {
	s, stored, err := store.Open[*Record](path, storeFormat, log)
	l := &Ledger{
		store: s, log: log, byID: map[model.ScopedID]*Record{}, byPublicID: map[model.ScopedID]*Record{},
		byCheck: map[model.Key][]model.ScopedID{}, byKey: map[model.Key][]model.ScopedID{},
		unsaved: map[model.ScopedID]bool{},
	}
	for _, r := range stored {
		l.remember(r.ScopedID(), r)
	}
	for key, r := range stored { // the first release kept a record under its bare ID, whatever its namespace
		if id := r.ScopedID(); key != storeKey(id) {
			l.Save(id)
			l.Save(model.ScopedID{ID: key})
		}
	}
	return l, err
}

// storeKey is unambiguous, since no ID starts with a slash and no namespace has one.
// It is "ID", "/NAMESPACE/ID" or "//NODE/ID".
func storeKey(id model.ScopedID) string {
	if id.Namespace == "" && id.Node == "" {
		return id.ID
	}
	return "/" + PublicID(id).String()
}

// Close closes the store.
func (l *Ledger) Close() error { return l.store.Close() }

// Get returns the record with an ID, or nil.
func (l *Ledger) Get(id model.ScopedID) *Record {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byID[id]
}

// Named returns the record with a [PublicID], or nil.
func (l *Ledger) Named(id model.ScopedID) *Record {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byPublicID[id]
}

// Versions are one service or sidecar of a record. Admitted is zero if the agent was not given it.
type Versions struct {
	Record              *Record
	Submitted, Admitted model.Service
}

// IsLocal reports whether the agent was not given it.
func (v Versions) IsLocal() bool { return v.Admitted.Name == "" }

// Find is Get for the ID of a service or of a sidecar.
func (l *Ledger) Find(id model.ScopedID) (Versions, bool) {
	if r := l.Get(id); r != nil {
		return Versions{r, r.Submitted, r.Admitted}, true
	}
	parentID, _ := model.ParentID(id.ID)
	r := l.Get(id.With(parentID))
	if r == nil || r.Submitted.Sidecar() == nil {
		return Versions{}, false
	}
	v := Versions{Record: r, Submitted: *r.Submitted.Sidecar()}
	if sidecar := r.Admitted.Sidecar(); sidecar != nil {
		v.Admitted = *sidecar
	}
	return v, true
}

// InAnyCase returns the service or the sidecar that the agent was given under some spelling of an ID, or nil.
func (l *Ledger) InAnyCase(id model.ScopedID) *model.Service {
	l.mu.RLock()
	defer l.mu.RUnlock()
	key := keyOf(id)
	for _, spelling := range l.byKey[key] {
		if r := l.byID[spelling]; !r.IsHeld() {
			return &r.Admitted
		}
	}
	parentID, isSidecar := model.ParentID(key.ID)
	for _, spelling := range l.byKey[key.With(parentID)] {
		if sidecar := l.byID[spelling].Admitted.Sidecar(); isSidecar && sidecar != nil {
			return sidecar
		}
	}
	return nil
}

// WithCheck returns the records that have a check: those by which the agent has it, and those that only show it.
func (l *Ledger) WithCheck(check model.ScopedID) (admitted, local []*Record) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, id := range l.byCheck[keyOf(check)] {
		switch r := l.byID[id]; {
		case !HasCheck(r.knownChecks(), check.ID): // it has another spelling
		case r.IsLocal(check.ID):
			local = append(local, r)
		default:
			admitted = append(admitted, r)
		}
	}
	return admitted, local
}

// CheckSpellings returns the IDs of the records' checks that the catalog takes for one ID.
func (l *Ledger) CheckSpellings(check model.ScopedID) (spellings []string) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	key := keyOf(check)
	for _, id := range l.byCheck[key] {
		for _, c := range l.byID[id].knownChecks() {
			if keyOf(check.With(c.ID)) == key && !slices.Contains(spellings, c.ID) {
				spellings = append(spellings, c.ID)
			}
		}
	}
	return spellings
}

// All returns every record, in no order.
func (l *Ledger) All() []*Record {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Collect(maps.Values(l.byID))
}

// IDs returns those of every record, in no order.
func (l *Ledger) IDs() []model.ScopedID {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Collect(maps.Keys(l.byID))
}

// Put replaces a record; nil forgets it. A full disk must not stop registrations, so a failure
// to store it is only logged, and the ID is listed by Unsaved.
func (l *Ledger) Put(id model.ScopedID, r *Record) {
	if old := l.remember(id, r); !storedAlike(old, r) {
		l.Save(id)
	}
}

// storedAlike spares a new submission the encoding of both records, which its client would wait for. Either may be nil.
func storedAlike(a, b *Record) bool {
	if a == nil || b == nil {
		return a == b
	}
	return reflect.DeepEqual(a.Submitted, b.Submitted) && jsontree.Equal(a, b)
}

func (l *Ledger) remember(id model.ScopedID, r *Record) (old *Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old = l.byID[id]
	if old != nil {
		delete(l.byID, id)
		delete(l.byPublicID, PublicID(id))
		unlist(l.byKey, keyOf(id), id)
		for _, c := range old.knownChecks() {
			unlist(l.byCheck, keyOf(id.With(c.ID)), id)
		}
	}
	if r != nil {
		l.byID[id], l.byPublicID[PublicID(id)] = r, r
		list(l.byKey, keyOf(id), id)
		for _, c := range r.knownChecks() {
			list(l.byCheck, keyOf(id.With(c.ID)), id)
		}
	}
	return old
}

func list[K comparable](index map[K][]model.ScopedID, key K, id model.ScopedID) {
	if !slices.Contains(index[key], id) {
		index[key] = append(index[key], id)
	}
}

func unlist[K comparable](index map[K][]model.ScopedID, key K, id model.ScopedID) {
	index[key] = slices.DeleteFunc(index[key], func(other model.ScopedID) bool { return other == id })
	if len(index[key]) == 0 {
		delete(index, key)
	}
}

// Save stores the record of an ID as it is in memory.
func (l *Ledger) Save(id model.ScopedID) {
	var err error
	if r := l.Get(id); r == nil {
		err = l.store.Delete(storeKey(id))
	} else {
		err = l.store.Put(storeKey(id), r)
	}
	l.mu.Lock()
	isFirstFailure := err != nil && len(l.unsaved) == 0
	delete(l.unsaved, id)
	if err != nil {
		l.unsaved[id] = true
	}
	l.mu.Unlock()
	if isFirstFailure {
		l.log.Error("cannot write the store; until it can be, a restart loses what clients submit", "error", err)
	}
}

// Unsaved lists the IDs that could not be stored.
func (l *Ledger) Unsaved() []model.ScopedID {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Collect(maps.Keys(l.unsaved))
}
