// Package overview reads a datacenter for the fleet's page, and builds its model. It writes nothing,
// reads nothing while no page is open, and reads and builds no more for many pages than for one.
package overview

import (
	"context"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/provider/consul"
)

// The least times between two reads. Stale instances take every check of the catalog.
const membersPeriod, claimsPeriod, stalePeriod = 3 * time.Second, 10 * time.Second, time.Minute

const (
	// An open page hardly waits for a read or a new model, since it will ask again in a moment.
	patience = 40 * time.Millisecond
	// The first page after idleAfter waits longer, since what is kept is old or missing.
	firstPatience, idleAfter = time.Second, time.Minute
)

// Options configure a Reader.
type Options struct {
	Fleet fleet.Fleet
	// Agent returns the provider in force, with its options.
	Agent func() (*consul.Provider, consul.Options)
	// Audit returns the coordinator's last one, from memory.
	Audit func() Reading[Audit]
	// DataDir may hold what `registrar stale` has seen critical.
	DataDir string
}

// Overview is what a member can see of its datacenter. Its model is made of just these readings.
type Overview struct {
	*Model
	Members Reading[*Members]
	Audit   Reading[Audit]
	Stale   Reading[*Stale]
	Claims  Reading[claims.Listing]
}

// Condition is the model's, unless that is out of date.
func (o Overview) Condition() datacenter.Overall {
	if o.Members.Trouble == "" && o.Audit.Trouble == "" {
		return o.overall
	}
	doubted := datacenter.Overall{Tone: datacenter.Bad, Phrases: []string{"the datacenter cannot be read"}}
	if o.overall.Tone != datacenter.Good {
		doubted.Phrases = append(doubted.Phrases, o.overall.Phrases...)
	}
	return doubted
}

// Reader is safe for concurrent use.
type Reader struct {
	opts    Options
	ctx     context.Context
	stop    context.CancelFunc
	readers sync.WaitGroup

	// starting guards asked and historyWritten, and keeps a read from starting while Close waits for the others.
	starting              sync.Mutex
	asked, historyWritten time.Time

	members cache[*Members]
	claims  cache[claims.Listing]
	stale   cache[*Stale]
	built   cache[Overview]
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
	r.built.read = func(context.Context) (Overview, error) { return Build(r.readings(0)), nil }
	return r
}

// Close ends the reads that are under way.
func (r *Reader) Close() {
	r.starting.Lock()
	defer r.starting.Unlock()
	r.stop()
	r.readers.Wait()
}

// Get returns within about two seconds whatever Consul does, and much sooner while a page is open.
func (r *Reader) Get() Overview {
	wait := patience
	r.unlessClosed(func() {
		if time.Since(r.asked) > idleAfter {
			wait = firstPatience
		}
		r.asked = time.Now()
		r.startReads()
	})
	now := r.readings(wait)
	built := r.built.get(0).Value
	if !built.hasFactsOf(now) {
		r.unlessClosed(func() { r.built.refresh(r.ctx, &r.readers) })
		built = r.built.get(wait).Value
	}
	switch {
	case built.Model == nil:
		return Build(Overview{})
	case built.hasFactsOf(now): // so the model is as young as the readings
		now.Model = built.Model
		return now
	}
	built.Members.Trouble, built.Audit.Trouble, built.Claims = now.Members.Trouble, now.Audit.Trouble, now.Claims
	return built
}

func (r *Reader) unlessClosed(start func()) {
	r.starting.Lock()
	defer r.starting.Unlock()
	if r.ctx.Err() == nil {
		start()
	}
}

func (r *Reader) startReads() {
	r.members.refresh(r.ctx, &r.readers)
	r.claims.refresh(r.ctx, &r.readers)
	if r.opts.Audit().Time.IsZero() {
		return
	}
	if written := r.whenHistoryWasWritten(); !written.Equal(r.historyWritten) && r.stale.expire() {
		r.historyWritten = written
	}
	r.stale.refresh(r.ctx, &r.readers)
}

// readings returns an overview without its model.
func (r *Reader) readings(wait time.Duration) Overview {
	o := Overview{Members: r.members.get(wait), Claims: r.claims.get(wait), Audit: r.opts.Audit()}
	if !o.Audit.Time.IsZero() {
		o.Stale = r.stale.get(wait)
	}
	return o
}
