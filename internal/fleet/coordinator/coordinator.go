// Package coordinator is what one elected member does for a whole fleet: it audits the
// catalog, and makes the stored claims follow it. It removes no service.
package coordinator

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/shared"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/election"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/provider/consul"
)

// Options configure a Coordinator.
type Options struct {
	fleet.Fleet
	// Name is what others are told while it leads.
	Name string
	// Agent returns the provider in force.
	Agent func() *consul.Provider
	// Hooks returns those in force, which stay open until they are closed, or nil while there are none.
	Hooks func() *Hooks
	// Found gets each finding that the last audit did not have.
	Found func(audit.Finding)
	// NomadServices is as in [audit.Options].
	NomadServices []string
	// Period is the least time between two reads of the catalog.
	Period time.Duration
	Log    hclog.Logger
}

// Hooks are those that the catalog is judged with.
type Hooks struct {
	audit.Chain
	Digest string
	// Grace is how long a holder keeps a key after its last instance has left.
	Grace time.Duration
	Close func()
}

// Coordinator stands for election, and does the work while it leads.
type Coordinator struct {
	Options
	election election.Election

	mu   sync.Mutex
	last Audit
}

// Audit is the last one of the leader.
type Audit struct {
	Time      time.Time
	Instances int
	// Judged is nil before the first audit.
	Judged  *audit.Judged
	Members []fleet.Listed
	// Err is why it is not of the whole catalog as it is now.
	Err string
	// IsBehind is set if that is because the catalog could not be read.
	IsBehind bool
}

// New returns a coordinator that must be run.
func New(opts Options) *Coordinator {
	return &Coordinator{
		Options:  opts,
		election: election.Election{Consul: opts.KV, Key: opts.Key(fleet.CoordinatorKey), Name: opts.Name, Log: opts.Log},
	}
}

// State returns who leads, and the last audit, which is zero unless this one does.
func (c *Coordinator) State() (election.State, Audit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.election.State(), c.last
}

func (c *Coordinator) note(change func(*Audit)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.last)
}

// Run returns once ctx has ended and the lock has been given up.
func (c *Coordinator) Run(ctx context.Context) {
	c.election.Run(ctx, func(ctx context.Context, session string) {
		c.Log.Info("this member is now the coordinator")
		inOffice := consulapi.Op{Verb: "check-session", Key: c.Key(fleet.CoordinatorKey), Session: session}
		t := &term{Coordinator: c, memo: audit.Memo{NomadServices: c.NomadServices}, storage: shared.Storage{Fleet: c.Fleet, Conditions: []consulapi.Op{inOffice}}}
		t.sweeper = newSweeper(c.Fleet, inOffice)
		for ctx.Err() == nil {
			if err := t.round(ctx); err != nil && ctx.Err() == nil { // the last findings stand
				c.note(func(a *Audit) { a.Err, a.IsBehind = redact.Text(err.Error()), true })
			}
			c.rest(ctx)
		}
		c.note(func(a *Audit) { *a = Audit{} })
		c.Log.Info("this member is no longer the coordinator")
	})
}

// outagePoll is how often a coordinator asks whether the servers are back.
const outagePoll = 2 * time.Second

// rest waits for the next round. If the last one failed while the servers were away, that is as soon as they are back,
// so that its error does not outlive them. Any other failure waits the whole period, since a round may be costly.
func (c *Coordinator) rest(ctx context.Context) {
	resting, cancel := context.WithTimeout(ctx, c.Period)
	defer cancel()
	answers := func() bool {
		_, err := c.KV.Get(resting, c.Key(fleet.CoordinatorKey))
		return err == nil
	}
	if _, last := c.State(); last.Err == "" || answers() {
		<-resting.Done()
		return
	}
	for backoff.Sleep(resting, outagePoll) {
		if answers() {
			return
		}
	}
}

// term is what a coordinator keeps from one round to the next while it leads.
type term struct {
	*Coordinator
	storage claims.Storage
	sweeper *sweeper
	catalog mirror
	memo    audit.Memo
	// digest and judgedAt say with which hooks and when the catalog was last judged, and claimants what it claims.
	digest    string
	judgedAt  time.Time
	claimants []audit.Claimant
	judged    *audit.Judged
}

// judgementLife is how long an unchanged catalog goes unjudged, so that errors and the ends of exemptions are noticed.
const judgementLife = time.Minute

// round audits the catalog, and reconciles the claims with it.
func (t *term) round(ctx context.Context) error {
	stored, claimsErr := t.storage.List(ctx)
	isChanged, err := t.catalog.refresh(ctx, t.KV, t.Agent())
	if isChanged {
		t.digest = ""
	}
	members, membersErr := t.Members(ctx)
	if err = cmp.Or(err, membersErr); err != nil {
		return err
	}
	t.sweeper.sweep(ctx, members)
	hooks := t.Hooks()
	if hooks == nil {
		t.note(func(a *Audit) { *a = Audit{Members: members} })
		return nil
	}
	if hooks.Digest != t.digest || time.Since(t.judgedAt) > judgementLife {
		t.judge(ctx, hooks)
	}
	hooks.Close()
	if err = cmp.Or(ctx.Err(), claimsErr); err == nil {
		err = t.reconcile(ctx, t.storage, stored, newReconciliation(t.claimants, members, hooks.Grace))
	}
	t.note(func(a *Audit) {
		*a = Audit{Time: time.Now(), Instances: len(t.claimants), Judged: t.judged, Members: members}
		if err != nil {
			a.Err = "the claims cannot be brought up to date: " + redact.Text(err.Error())
		}
	})
	return nil
}

func (t *term) judge(ctx context.Context, hooks *Hooks) {
	told := map[audit.Statement]bool{}
	if t.judged != nil {
		for _, f := range t.judged.Findings {
			told[f.Statement()] = true
		}
	}
	groups := t.catalog.instances()
	t.judged = &audit.Judged{Catalog: slices.Concat(groups...), NomadServices: t.NomadServices}
	t.judged.Result, t.claimants = t.memo.Run(ctx, groups, hooks.Chain, hooks.Digest)
	t.digest, t.judgedAt = hooks.Digest, time.Now()
	for _, f := range t.judged.Findings {
		if f.Kind == audit.Error { // it may have been a timeout
			t.digest = ""
		}
		if !told[f.Statement()] && ctx.Err() == nil {
			t.Found(f)
		}
	}
}
