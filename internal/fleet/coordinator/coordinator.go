// Package coordinator is what one elected member does for a whole fleet: it audits the
// catalog, and frees the claims of dead nodes. It removes no service.
package coordinator

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/fleet"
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
	// Hooks returns those in force, with their digest, and keeps them open until done is called. They are nil while there are none.
	Hooks func() (_ audit.Chain, digest string, done func())
	// Found gets each finding that the last audit did not have.
	Found func(audit.Finding)
	// Period is the least time between two reads of the catalog.
	Period time.Duration
	// Grace is how long an instance must have been gone for its claims to be freed. The default is 10 minutes.
	Grace time.Duration
	Log   hclog.Logger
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
	Findings  []audit.Finding
	Members   []fleet.Listed
	// Err is why it is not of the whole catalog as it is now.
	Err string
}

// New returns a coordinator that must be run.
func New(opts Options) *Coordinator {
	opts.Grace = cmp.Or(opts.Grace, 10*time.Minute)
	return &Coordinator{Options: opts, election: election.Election{Consul: opts.KV, Key: opts.Key(fleet.CoordinatorKey), Name: opts.Name}}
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
	c.election.Run(ctx, func(term context.Context, session string) {
		c.Log.Info("this member is now the coordinator")
		var duties sync.WaitGroup
		duties.Go(func() { c.auditUntil(term) })
		duties.Go(func() { (&janitor{Coordinator: c, session: session}).run(term) })
		duties.Wait()
		c.note(func(a *Audit) { *a = Audit{} })
		c.Log.Info("this member is no longer the coordinator")
	})
}

func (c *Coordinator) auditUntil(term context.Context) {
	var (
		catalog mirror
		memo    audit.Memo
		told    = map[audit.Statement]bool{}
	)
	for ok := true; ok; ok = fleet.Sleep(term, c.Period) {
		services, err := catalog.refresh(term, c.KV, c.Agent())
		members, membersErr := c.Members(term)
		if err = cmp.Or(err, membersErr); err != nil { // the last findings stand
			c.note(func(a *Audit) { a.Err = redact.Text(err.Error()) })
			continue
		}
		hooks, digest, done := c.Hooks()
		if hooks == nil {
			c.note(func(a *Audit) { *a = Audit{Members: members} })
			continue
		}
		findings := memo.Run(term, services, hooks, digest)
		if done(); term.Err() != nil {
			return
		}
		c.note(func(a *Audit) {
			*a = Audit{Time: time.Now(), Instances: catalog.size(), Findings: findings, Members: members}
		})
		now := map[audit.Statement]bool{}
		for _, f := range findings {
			if now[f.Statement()] = true; !told[f.Statement()] {
				c.Found(f)
			}
		}
		told = now
	}
}
