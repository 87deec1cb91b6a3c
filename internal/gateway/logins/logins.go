// Package logins remembers the token that Consul has issued to each of Nomad's allocations.
//
// Nomad logs in for an allocation's services once, when the allocation starts. It has no token for a service that an
// update adds or renames in place, and loses that of one whose name has a variable. It registers those with its agent's
// token, which says nothing of the job. The allocation's login does.
package logins

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/support/store"
)

const (
	// storeFormat is the version of a login as JSON.
	storeFormat = 1
	// maxLogins bounds those whose logout was never seen. The one that was used last stays longest.
	maxLogins = 4096
)

// login holds no secret.
type login struct {
	// By is who asked Consul for the token: Nomad's agent.
	By     model.Caller       `json:"by"`
	Issued *model.CallerToken `json:"issued"`
	At     time.Time          `json:"at"`
}

// Logins are kept by the allocation's ID. They are safe for concurrent use.
type Logins struct {
	log hclog.Logger

	mu           sync.Mutex
	byAllocation *simplelru.LRU[string, login]
	// store is nil if there is no file.
	store *store.Store[login]
}

// New returns logins that are kept in memory alone.
func New(log hclog.Logger) *Logins {
	l := &Logins{log: log}
	l.byAllocation, _ = simplelru.NewLRU(maxLogins, func(allocation string, _ login) { // it fails only without a size
		if l.store != nil {
			l.report(l.store.Delete(allocation))
		}
	})
	return l
}

// Open returns logins that are kept in a file too, and must be closed. A disk that is full or read-only is no error.
func Open(path string, log hclog.Logger) (*Logins, error) {
	l := New(log)
	file, stored, err := store.Open[login](path, storeFormat, log)
	if store.IsDiskTrouble(err) {
		l.report(err)
	} else if err != nil {
		return nil, err
	}
	l.store = file
	oldestFirst := func(a, b string) int { return cmp.Or(stored[a].At.Compare(stored[b].At), cmp.Compare(a, b)) }
	for _, allocation := range slices.SortedFunc(maps.Keys(stored), oldestFirst) {
		l.byAllocation.Add(allocation, stored[allocation])
	}
	return l, nil
}

// Close closes the file.
func (l *Logins) Close() error {
	if l.store == nil {
		return nil
	}
	return l.store.Close()
}

func (l *Logins) report(err error) {
	if err != nil {
		l.log.Error("cannot store the logins of Nomad's allocations, so a restart loses them", "error", err)
	}
}

// Add notes that Consul has issued a token for an allocation, at the request of a caller. The first
// login stays: it is Nomad's, since it comes before any task can run and log in by itself.
func (l *Logins) Add(allocation string, by model.Caller, issued *model.CallerToken) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if by.Token == nil || issued == nil || l.byAllocation.Contains(allocation) {
		return
	}
	added := login{By: by, Issued: issued, At: time.Now()}
	l.byAllocation.Add(allocation, added)
	if l.store != nil {
		l.report(l.store.Put(allocation, added))
	}
}

// Remove forgets the login that issued the token with an accessor.
func (l *Logins) Remove(accessorID string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, allocation := range l.byAllocation.Keys() {
		if known, _ := l.byAllocation.Peek(allocation); known.Issued.AccessorID == accessorID {
			l.byAllocation.Remove(allocation)
		}
	}
}

// IssuedTo returns the token of an allocation, if a caller is the party that logged it in. It is nil
// for any other caller, since anyone can put an allocation's ID into that of a service.
func (l *Logins) IssuedTo(allocation string, caller model.Caller) *model.CallerToken {
	l.mu.Lock()
	defer l.mu.Unlock()
	known, found := l.byAllocation.Get(allocation)
	if !found || !isSameParty(caller, known.By) {
		return nil
	}
	return known.Issued
}

// isSameParty holds for the same token, whose rights may have been edited, and for a new one with the same rights.
func isSameParty(caller, other model.Caller) bool {
	if caller.Token == nil {
		return false
	}
	return caller.Token.AccessorID == other.Token.AccessorID ||
		haveSameRights(caller.Token, other.Token) && !ledger.Caller{Identity: &caller}.IsStrangerTo(ledger.Caller{Identity: &other})
}

// haveSameRights takes sorted lists. It is false for tokens that show no right, since legacy tokens differ in rules that are not shown.
func haveSameRights(a, b *model.CallerToken) bool {
	named := func(t *model.CallerToken) [][]string {
		return [][]string{t.Policies, t.Roles, t.ServiceIdentities, t.NodeIdentities}
	}
	return len(slices.Concat(named(a)...)) > 0 &&
		slices.EqualFunc(named(a), named(b), slices.Equal) && slices.Equal(a.TemplatedPolicies, b.TemplatedPolicies)
}
