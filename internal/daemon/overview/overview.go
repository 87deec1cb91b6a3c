// Package overview reads a datacenter for the fleet's page. It writes nothing, reads
// nothing while no page is open, and reads no more for many pages than for one.
package overview

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/shared"
	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/provider/consul"
)

// The least times between two reads. Stale instances take the whole catalog.
const membersPeriod, claimsPeriod, stalePeriod = 3 * time.Second, 10 * time.Second, time.Minute

// criticalFor is the default of `registrar stale`.
const criticalFor = time.Hour

// Options configure a Reader.
type Options struct {
	Fleet fleet.Fleet
	// Agent returns the provider in force, with its options.
	Agent func() (*consul.Provider, consul.Options)
	// DataDir may hold what `registrar stale` has seen critical.
	DataDir string
}

// Overview is what a member can see of its datacenter.
type Overview struct {
	Members Reading[Members]
	Claims  Reading[claims.Listing]
	Stale   Reading[Stale]
}

// Members is a fleet's status, with what the token keeps out of it.
type Members struct {
	fleet.Status
	// IsPartial is set unless the token may read the members' service on every node.
	IsPartial bool
	// HidesCoordinator is set if it may not read who that is.
	HidesCoordinator bool
}

// Stale is what is listed and dead.
type Stale struct {
	stale.Report
	// Unseen says what could not be read, or taken into account.
	Unseen []string
}

// Reader is safe for concurrent use.
type Reader struct {
	opts    Options
	ctx     context.Context
	stop    context.CancelFunc
	readers sync.WaitGroup
	// starting keeps a read from starting while Close waits for the others.
	starting sync.Mutex

	members cache[Members]
	claims  cache[claims.Listing]
	stale   cache[Stale]
	// history belongs to the read of stale instances.
	history stale.History
}

// New returns a reader that the caller must Close.
func New(opts Options) *Reader {
	r := &Reader{opts: opts}
	r.ctx, r.stop = context.WithCancel(context.Background())
	r.members.read, r.members.period = r.readMembers, membersPeriod
	r.claims.read, r.claims.period = r.readClaims, claimsPeriod
	r.stale.read, r.stale.period = r.readStale, stalePeriod
	return r
}

// Close ends the reads that are under way.
func (r *Reader) Close() {
	r.starting.Lock()
	defer r.starting.Unlock()
	r.stop()
	r.readers.Wait()
}

// Get returns within about a second, whatever Consul does.
func (r *Reader) Get(withStale bool) Overview {
	r.refresh(withStale)
	return Overview{Members: r.members.get(), Claims: r.claims.get(), Stale: r.stale.get()}
}

func (r *Reader) refresh(withStale bool) {
	r.starting.Lock()
	defer r.starting.Unlock()
	if r.ctx.Err() != nil {
		return
	}
	r.members.refresh(r.ctx, &r.readers)
	r.claims.refresh(r.ctx, &r.readers)
	if withStale {
		r.stale.refresh(r.ctx, &r.readers)
	}
}

func (r *Reader) readMembers(ctx context.Context) (m Members, _ error) {
	f := r.opts.Fleet
	trust, err := f.ReadTrust()
	if err != nil {
		return m, err
	}
	m.Status, err = f.Status(ctx, trust)
	// The coordinator's lock is read last, and a plain member has no right to it.
	if consulapi.Status(err) == http.StatusForbidden && m.Prefix != "" {
		m.HidesCoordinator = true
	} else if err != nil {
		return m, err
	}
	// Consul leaves out in silence what a token may not read. Only a rule for every node covers the empty name.
	// An agent that does not tell counts as a no.
	seesAll, _ := f.KV.Permits(ctx, consulapi.Right{Resource: "node", Access: "read"}, consulapi.Right{Resource: "service", Segment: f.Service, Access: "read"})
	m.IsPartial = !seesAll
	return m, nil
}

func (r *Reader) readClaims(ctx context.Context) (claims.Listing, error) {
	entries, err := shared.Storage{Fleet: r.opts.Fleet}.List(ctx)
	return claims.List(entries), err
}

func (r *Reader) readStale(ctx context.Context) (Stale, error) {
	agent, options := r.opts.Agent()
	snapshot, err := stale.Read(ctx, agent)
	if err != nil {
		return Stale{}, err
	}
	unseen := snapshot.Unseen
	for _, err := range snapshot.Errors {
		unseen = append(unseen, err.Error())
	}
	if path, err := stale.HistoryPath(r.opts.DataDir, options.Address); err == nil && r.history == nil {
		if r.history, err = stale.LoadHistory(path); err != nil {
			unseen = append(unseen, "what `registrar stale` saw critical cannot be read: "+err.Error())
		}
	}
	now := time.Now().UTC()
	r.history = r.history.After(snapshot, now)
	return Stale{stale.Find(snapshot, stale.Options{Agent: options, History: r.history, Now: now, CriticalFor: criticalFor}), unseen}, nil
}
