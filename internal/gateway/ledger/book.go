package ledger

import (
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/store"
)

// storeFormat is the version of a Record as JSON. A change that an older reader would misread needs a migration.
const storeFormat = 1

// Book is the store of records, with a copy in memory that serves all reads. It is safe for
// concurrent use, but the caller must not make two changes to one ID at once.
type Book struct {
	store *store.Store[*Record]
	log   hclog.Logger

	mu   sync.RWMutex
	byID map[model.ScopedID]*Record
	// byCheck has service IDs. A check that the agent lacks can share its ID with any other.
	byCheck map[model.ScopedID][]model.ScopedID
	// byKey has the IDs that the catalog takes for one, since it ignores case.
	byKey map[model.Key][]model.ScopedID
	// unsaved has the IDs whose records on disk are out of date.
	unsaved map[model.ScopedID]bool
}

// Open reads a book, which must be closed.
func Open(path string, log hclog.Logger) (*Book, error) {
	s, stored, err := store.Open[*Record](path, storeFormat, log)
	b := &Book{store: s, log: log, byID: map[model.ScopedID]*Record{}, byCheck: map[model.ScopedID][]model.ScopedID{}, unsaved: map[model.ScopedID]bool{}}
	b.byKey = map[model.Key][]model.ScopedID{}
	for _, r := range stored {
		b.remember(r.ScopedID(), r)
	}
	for key, r := range stored { // the first release kept a record under its bare ID, whatever its namespace
		if id := r.ScopedID(); key != storeKey(id) {
			b.Save(id)
			b.Save(model.ScopedID{ID: key})
		}
	}
	return b, err
}

// storeKey is unambiguous, since no ID starts with a slash and no namespace has one.
func storeKey(id model.ScopedID) string {
	if id.Namespace == "" {
		return id.ID
	}
	return "/" + id.String()
}

// Close closes the store.
func (b *Book) Close() error { return b.store.Close() }

// Get returns the record with an ID, or nil.
func (b *Book) Get(id model.ScopedID) *Record {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.byID[id]
}

// Versions are one service or sidecar of a record. Admitted is zero if the agent was not given it.
type Versions struct {
	Record              *Record
	Submitted, Admitted core.Service
}

// IsLocal reports whether the agent was not given it.
func (v Versions) IsLocal() bool { return v.Admitted.Name == "" }

// Find is Get for the ID of a service or of a sidecar.
func (b *Book) Find(id model.ScopedID) (Versions, bool) {
	if r := b.Get(id); r != nil {
		return Versions{r, r.Submitted, r.Admitted}, true
	}
	parentID, _ := model.ParentID(id.ID)
	r := b.Get(id.With(parentID))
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
func (b *Book) InAnyCase(id model.ScopedID) *core.Service {
	b.mu.RLock()
	defer b.mu.RUnlock()
	key := model.NewKey("", id.Namespace, id.ID)
	for _, spelling := range b.byKey[key] {
		if r := b.byID[spelling]; !r.IsHeld() {
			return &r.Admitted
		}
	}
	parentID, isSidecar := model.ParentID(key.ID)
	for _, spelling := range b.byKey[key.With(parentID)] {
		if sidecar := b.byID[spelling].Admitted.Sidecar(); isSidecar && sidecar != nil {
			return sidecar
		}
	}
	return nil
}

// WithCheck returns the records that have a check: those by which the agent has it, and those that only show it.
func (b *Book) WithCheck(check model.ScopedID) (admitted, local []*Record) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for _, id := range b.byCheck[check] {
		if r := b.byID[id]; r.IsLocal(check.ID) {
			local = append(local, r)
		} else {
			admitted = append(admitted, r)
		}
	}
	return admitted, local
}

// All returns every record, in no order.
func (b *Book) All() []*Record {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return slices.Collect(maps.Values(b.byID))
}

// Put replaces a record; nil forgets it. A full disk must not stop registrations, so a failure
// to store it is only logged, and the ID is listed by Unsaved.
func (b *Book) Put(id model.ScopedID, r *Record) {
	if old := b.remember(id, r); !jsontree.Equal(old, r) {
		b.Save(id)
	}
}

func (b *Book) remember(id model.ScopedID, r *Record) (old *Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old = b.byID[id]
	key := model.NewKey("", id.Namespace, id.ID)
	b.byKey[key] = slices.DeleteFunc(b.byKey[key], func(other model.ScopedID) bool { return other == id })
	if r != nil {
		b.byKey[key] = append(b.byKey[key], id)
	} else if len(b.byKey[key]) == 0 {
		delete(b.byKey, key)
	}
	if old != nil {
		for _, c := range old.knownChecks() {
			b.byCheck[id.With(c.ID)] = slices.DeleteFunc(b.byCheck[id.With(c.ID)], func(other model.ScopedID) bool { return other == id })
			if len(b.byCheck[id.With(c.ID)]) == 0 {
				delete(b.byCheck, id.With(c.ID))
			}
		}
	}
	delete(b.byID, id)
	if r != nil {
		b.byID[id] = r
		for _, c := range r.knownChecks() {
			if !slices.Contains(b.byCheck[id.With(c.ID)], id) {
				b.byCheck[id.With(c.ID)] = append(b.byCheck[id.With(c.ID)], id)
			}
		}
	}
	return old
}

// Save stores the record of an ID as it is in memory.
func (b *Book) Save(id model.ScopedID) {
	var err error
	if r := b.Get(id); r == nil {
		err = b.store.Delete(storeKey(id))
	} else {
		err = b.store.Put(storeKey(id), r)
	}
	b.mu.Lock()
	isFirstFailure := err != nil && len(b.unsaved) == 0
	delete(b.unsaved, id)
	if err != nil {
		b.unsaved[id] = true
	}
	b.mu.Unlock()
	if isFirstFailure {
		b.log.Error("cannot write the store; until it can be, a restart loses what clients submit", "error", err)
	}
}

// Unsaved lists the IDs that could not be stored.
func (b *Book) Unsaved() []model.ScopedID {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return slices.Collect(maps.Keys(b.unsaved))
}
