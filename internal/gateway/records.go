package gateway

import (
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/store"
)

// storeFormat is the version of record as JSON. A change to it needs a migration.
const storeFormat = 1

// state is where a client's service stands.
type state string

const (
	// admitted: the agent has it, as the hooks left it.
	admitted state = "admitted"
	// held: the client was told 200, and the agent does not have it.
	held state = "held"
	// incomplete is held until the client's next call adds a check.
	incomplete state = "incomplete"
	// retained: the client was told 200, and the agent has an earlier version.
	retained state = "retained"
)

// record is what the gateway remembers of one service. It is never changed in
// place, and holds no token, since the model's JSON has none.
type record struct {
	State  state     `json:"state"`
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since"`
	// Submitted has every check that the client has sent, in any call.
	Submitted core.Service `json:"submitted"`
	// Admitted is what the agent was last given. It is zero for a held service.
	Admitted core.Service `json:"admitted,omitzero"`
	// Dropped has the reason for each submitted check that the agent was not given.
	Dropped    map[string]string  `json:"dropped,omitempty"`
	Extras     []consulwire.Extra `json:"extras,omitempty"`
	Attributes map[string]any     `json:"attributes,omitempty"`
	// Unchecked is set once the client has removed the last check, perhaps to replace it.
	Unchecked bool `json:"unchecked,omitempty"`
	// Recovered is set while Submitted is what hooks once made of it, the record having been lost.
	Recovered bool `json:"recovered,omitempty"`

	// decision is the latest on Submitted. It is nil after a restart until the first review.
	decision *core.Decision
	// outdated says how the hooks now in force would treat it differently.
	outdated string
	// nudge asks the client to submit it again.
	nudge bool
	// review is when to judge it again; zero is when the hooks change.
	review time.Time
}

func (r *record) isHeld() bool { return r != nil && (r.State == held || r.State == incomplete) }

// registered returns what the agent has by this record, or nil.
func (r *record) registered() *admit.Registered {
	if r.isHeld() {
		return nil
	}
	sidecar := r.Admitted.Sidecar()
	return &admit.Registered{Service: r.Admitted, Checked: len(r.Admitted.Checks) > 0 || r.Unchecked, SidecarChecked: sidecar != nil && len(sidecar.Checks) > 0}
}

// isLocal reports whether a submitted check is one that the agent does not have.
func (r *record) isLocal(checkID string) bool {
	return r != nil && hasCheck(r.Submitted.AllChecks(), checkID) && !hasCheck(r.Admitted.AllChecks(), checkID) && !isStandIn(r.Submitted, checkID)
}

func (r *record) knownChecks() []core.Check {
	return slices.Concat(r.Submitted.AllChecks(), r.Admitted.AllChecks())
}

func hasCheck(checks []core.Check, id string) bool {
	return slices.ContainsFunc(checks, func(c core.Check) bool { return c.ID == id })
}

func withoutCheck(s core.Service, id string) core.Service {
	s.Checks = slices.DeleteFunc(slices.Clone(s.Checks), func(c core.Check) bool { return c.ID == id })
	if sidecar := s.Sidecar(); sidecar != nil {
		return s.WithSidecar(new(withoutCheck(*sidecar, id)))
	}
	return s
}

// records is the store, with a copy in memory that serves all reads.
type records struct {
	store *store.Store[*record]
	log   hclog.Logger
	// turns order the writes to one ID.
	turns [256]sync.Mutex
	seed  maphash.Seed

	mu   sync.RWMutex
	byID map[string]*record
	// byCheck has service IDs. A check that the agent lacks can share its ID with any other.
	byCheck map[string][]string
	// refused holds the IDs that Nomad has been refused once, and when.
	refused map[string]time.Time
	// unsaved holds the IDs whose records on disk are out of date.
	unsaved map[string]bool
}

func openRecords(path string, log hclog.Logger) (*records, error) {
	s, stored, err := store.Open[*record](path, storeFormat, log)
	rs := &records{
		store: s, log: log, seed: maphash.MakeSeed(),
		byID: map[string]*record{}, byCheck: map[string][]string{}, refused: map[string]time.Time{}, unsaved: map[string]bool{},
	}
	for id, r := range stored {
		rs.remember(id, r)
	}
	return rs, err
}

// close waits for the writes in flight.
func (rs *records) close() error {
	for i := range rs.turns {
		rs.turns[i].Lock()
		defer rs.turns[i].Unlock()
	}
	return rs.store.Close()
}

// lock gives the caller its turn with a service ID and that of its sidecar.
func (rs *records) lock(id string) (unlock func()) {
	turn := &rs.turns[maphash.String(rs.seed, family(strings.ToLower(id)))%uint64(len(rs.turns))]
	turn.Lock()
	return turn.Unlock
}

// family is the same for an ID, that of its sidecar, and that of the sidecar's sidecar.
func family(id string) string {
	if parentID, ok := model.ParentID(id); ok {
		return family(parentID)
	}
	return id
}

func (rs *records) get(id string) *record {
	rs.mu.RLock()
	defer rs.mu.RUnlock()
	return rs.byID[id]
}

// withCheck returns the records that have a check, submitted or admitted.
func (rs *records) withCheck(checkID string) (found []*record) {
	rs.mu.RLock()
	defer rs.mu.RUnlock()
	for _, id := range rs.byCheck[checkID] {
		found = append(found, rs.byID[id])
	}
	return found
}

func (rs *records) all() []*record {
	rs.mu.RLock()
	defer rs.mu.RUnlock()
	return slices.Collect(maps.Values(rs.byID))
}

// remember changes only the copy in memory. nil forgets the service.
func (rs *records) remember(id string, r *record) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if old := rs.byID[id]; old != nil {
		for _, c := range old.knownChecks() {
			rs.byCheck[c.ID] = slices.DeleteFunc(rs.byCheck[c.ID], func(other string) bool { return other == id })
			if len(rs.byCheck[c.ID]) == 0 {
				delete(rs.byCheck, c.ID)
			}
		}
	}
	delete(rs.byID, id)
	if r != nil {
		rs.byID[id] = r
		for _, c := range r.knownChecks() {
			if !slices.Contains(rs.byCheck[c.ID], id) {
				rs.byCheck[c.ID] = append(rs.byCheck[c.ID], id)
			}
		}
	}
}

// save is remember and a write to disk. A full disk must not stop registrations,
// so a failure is only logged, and the write is left to saveUnsaved.
func (rs *records) save(id string, r *record) {
	if r != nil { // not in memory either, from where a later caller's write would send a token
		r = new(*r)
		r.Submitted, r.Admitted = r.Submitted.WithoutTokens(), r.Admitted.WithoutTokens()
		r.Extras = slices.DeleteFunc(slices.Clone(r.Extras), func(e consulwire.Extra) bool {
			return strings.Contains(strings.ToLower(e.Name+string(e.Value)), "token")
		})
	}
	old := rs.get(id)
	rs.remember(id, r)
	if !jsontree.Equal(old, r) {
		rs.persist(id)
	}
}

// persist needs the turn of id.
func (rs *records) persist(id string) {
	var err error
	if r := rs.get(id); r == nil {
		err = rs.store.Delete(id)
	} else {
		err = rs.store.Put(id, r)
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if err != nil && len(rs.unsaved) == 0 {
		rs.log.Error("cannot write the store; until it can be, a restart loses what clients submit", "error", err)
	}
	delete(rs.unsaved, id)
	if err != nil {
		rs.unsaved[id] = true
	}
}

func (rs *records) saveUnsaved() {
	rs.mu.RLock()
	ids := slices.Collect(maps.Keys(rs.unsaved))
	rs.mu.RUnlock()
	for _, id := range ids {
		unlock := rs.lock(id)
		rs.persist(id)
		unlock()
	}
}

// noteRefused remembers for waitLimit that Nomad has been told of a refusal.
func (rs *records) noteRefused(id string) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	maps.DeleteFunc(rs.refused, func(_ string, at time.Time) bool { return time.Since(at) > waitLimit })
	rs.refused[id] = time.Now()
}

func (rs *records) refusedBefore(id string) bool {
	rs.mu.RLock()
	defer rs.mu.RUnlock()
	at, ok := rs.refused[id]
	return ok && time.Since(at) <= waitLimit
}
