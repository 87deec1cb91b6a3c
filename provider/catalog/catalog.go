// Package catalog is the provider for services without an agent. It writes them into Consul's
// catalog by batched transactions with check-and-set, and runs their checks while it leads.
// It needs Consul 1.7 or later, and never removes a node.
//
// Give a [Provider] to an engine as one of [core.Options.Catalogs]. For Plan and Apply that is all.
// For Run, also set [Options.Candidate], add [Provider.Observer], and call [Provider.Lead] for each source.
package catalog

import (
	"cmp"
	"context"
	"crypto/tls"
	"net/url"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
)

// Consul is the way to any agent of the datacenter. The Provider of provider/consul is one.
type Consul interface {
	Environment(ctx context.Context) (model.Environment, error)
	consulapi.Consul
}

// Options configure a [Provider]. The zero value suits Plan and Apply.
type Options struct {
	// Candidate names this process to others. If it is set, the provider writes only for the sources that it leads.
	Candidate string
	// LeadChanged, if set, is called when a term has begun or ended, or allows other writes,
	// and when a new check has inherited a status. Give it [core.Engine.Resync].
	LeadChanged func()
	// Grace is how long a process that has left, or does not answer, is waited for. It is 20 s unless set.
	Grace time.Duration
	// ESM writes the definitions of checks into the catalog, and leaves their statuses to
	// consul-esm. That looks only at nodes whose entries state the meta external-node=true.
	ESM bool
	// ProbeTLS, if set, returns what a probe of a host trusts and presents, or nil for the system's authorities alone.
	ProbeTLS func(host string) *tls.Config
	Logger   hclog.Logger
}

// Provider is a [model.Catalog].
type Provider struct {
	consul Consul
	client consulapi.Client
	opts   Options

	// listing lets one List run at a time, and guards lastRead.
	listing  sync.Mutex
	lastRead reading
	// writeLock is taken to write to the catalog or to change what is known of it, so that the two agree.
	// It is a channel, so that a wait for it can be cancelled.
	writeLock chan struct{}
	places    places

	mu  sync.Mutex
	env model.Environment
	// nodes go by nodeKey. tick counts the changes to them, and to the sources' definitions.
	nodes   map[string]*node
	tick    int
	waiting []*job
	sources map[string]*source
}

var _ model.Catalog = (*Provider)(nil)

// New does not contact Consul.
func New(consul Consul, opts Options) *Provider {
	opts.Logger = cmp.Or(opts.Logger, hclog.NewNullLogger())
	opts.Grace = cmp.Or(max(opts.Grace, 0), usualGrace)
	if opts.LeadChanged == nil {
		opts.LeadChanged = func() {}
	}
	return &Provider{
		consul: consul, client: consulapi.Client{Consul: consul}, opts: opts,
		writeLock: make(chan struct{}, 1), nodes: map[string]*node{}, sources: map[string]*source{},
	}
}

// Environment implements [model.Catalog].
func (p *Provider) Environment(ctx context.Context) (model.Environment, error) {
	env, err := p.consul.Environment(ctx)
	env.ESM = p.opts.ESM
	p.locked(func() { p.env = env })
	return env, err
}

func (p *Provider) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

// withWriteLock calls do once no write is in flight.
func (p *Provider) withWriteLock(ctx context.Context, do func() error) error {
	select {
	case p.writeLock <- struct{}{}:
		defer func() { <-p.writeLock }()
		return do()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// read asks the leader. A follower that lags would show a node without its agent, or a service as it was before.
func (p *Provider) read(ctx context.Context, path string, query url.Values, into any) (index uint64, _ error) {
	return p.client.Read(ctx, consulapi.Leader, path, query, into)
}

// reading is how the catalog stood when it was last read in full.
type reading struct {
	indexes [2]uint64
	at      time.Time
}
