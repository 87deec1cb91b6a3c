// Package gateway stands where clients expect a Consul agent. It judges each
// registration and passes the rest through, always with the caller's own token.
// docs/gateway.md is the guide.
//
// An agent minds the case of IDs: "web" and "Web" are two services to it, and a call names one of them. So records,
// refusals and whatever else answers a call go by [model.ScopedID]. The catalog takes the two for one, so whatever asks
// which instance a write would replace goes by [model.Key]. The ID of a catalog write's record is in lower case.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/gateway/logins"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
	"github.com/policy-registrar/registrar/internal/probe"
	"github.com/policy-registrar/registrar/internal/support/listen"
	"github.com/policy-registrar/registrar/internal/why"
	"github.com/policy-registrar/registrar/provider/consul"
)

// The defaults of the settings.
const (
	// DefaultAgentWait is below the time after which Patroni gives up on a call.
	DefaultAgentWait = 3 * time.Second
	DefaultQueueSize = 1024
	DefaultQueueWait = 10 * time.Second
)

// Settings are the gateway block of the configuration.
type Settings struct {
	listen.Settings
	Listeners []Listener
	// ResolveTokens shows hooks what Consul says of each caller's token.
	ResolveTokens bool
	// ShowAdmitted turns off the submitted view.
	ShowAdmitted bool
	// UpdateServices has the gateway write the labels of outdated services, with registrar's own token.
	UpdateServices bool
	// AllowWrites are more paths that writes may be forwarded to, with all below them.
	AllowWrites []string
	// NomadServices are the names under which Nomad registers itself.
	NomadServices []string
	// TwoStepServices are patterns for the names of services that add their checks in a second call.
	TwoStepServices []string
	// AgentConnections is the agent's http_max_conns_per_client, for when it cannot be read.
	AgentConnections int
	// AgentWait is how long calls wait for an agent that is away, once for each outage.
	AgentWait time.Duration
	// QueueSize registrations may wait to be judged, each for QueueWait.
	QueueSize int
	QueueWait time.Duration
}

// Host is the process that the gateway is a part of.
type Host interface {
	model.Admitter
	// HooksLoaded is closed once Admit may be called.
	HooksLoaded() <-chan struct{}
	// Environment is what is known of the agent now.
	Environment() model.Environment
	// Engine holds the services that clients must not overwrite.
	Engine() *core.Engine
	// Provider reads and updates with registrar's own token. No client's request goes through it.
	Provider() *consul.Provider
}

// Options configure a Gateway.
type Options struct {
	Settings
	Host Host
	// Inherited may hold the socket to listen on.
	Inherited *listen.Inherited
	// Provider is the engine's name for the agent. The default is Consul's.
	Provider string
	Consul   consul.Options
	Owner    string
	DataDir  string
	Limits   hooks.Limits
	// Claims is the scope that the gateway shares with the engine. The default is the gateway alone.
	Claims *claims.Table
	// Memory is shared likewise. Precedents find the services that it lacks.
	Memory     *core.Memory
	Precedents []model.PrecedentFinder
	// ProbeTLS is that of [core.Options].
	ProbeTLS func(host string) *tls.Config
	// AllRefusals are those of this process and its fleet, read with registrar's own token. Without them none is told.
	AllRefusals *why.Shared
	// Sweep is how often records are compared with Consul and the hooks.
	Sweep time.Duration
	// Observers get decisions and statuses, from many goroutines.
	Observers []model.Observer
	Log       hclog.Logger
}

// Gateway has listeners and a store.
type Gateway struct {
	Options
	// Listening is the address that the default listener got.
	Listening string

	listeners []*openListener
	agent     *proxy.Agent
	// reader reads one service for a caller. It has no token of its own.
	reader   *consul.Provider
	records  *ledger.Ledger
	logins   *logins.Logins
	refusals *lru.Cache[model.ScopedID, refused]
	tokens   *lru.Cache[tokenDigest, *knownToken]
	// lookups has the questions about tokens that are under way.
	lookups singleflight.Group
	claims  claiming
	locks   locks
	queue   queue
	probes  *probe.Follower[model.ScopedID]
	updates *semaphore.Weighted
	// wake asks for a sweep now, in which every record is judged again if rejudge is set.
	wake    chan struct{}
	rejudge atomic.Bool
	// epoch counts the changes of hooks.
	epoch atomic.Int64
	// lifetime is that of the workers. stop ends it.
	lifetime context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup
}

// Start opens the store and listens, without waiting for the agent or the hooks. The caller must Close the gateway.
func Start(ctx context.Context, opts Options) (_ *Gateway, err error) {
	g := &Gateway{
		Options: opts, wake: make(chan struct{}, 1), locks: locks{families: map[model.Key]*family{}},
		queue: queue{size: cmp.Or(opts.QueueSize, DefaultQueueSize), wait: cmp.Or(opts.QueueWait, DefaultQueueWait)},
	}
	g.Limits, g.Log, g.Provider = opts.Limits.WithDefaults(), opts.Log.Named("gateway"), cmp.Or(opts.Provider, core.DefaultProvider)
	g.refusals, g.tokens = newLRU[model.ScopedID, refused](maxRefusals), newLRU[tokenDigest, *knownToken](maxTokens)
	g.probes, g.updates = g.newFollower(), semaphore.NewWeighted(updatesAtOnce)
	g.Memory = cmp.Or(opts.Memory, &core.Memory{})
	if opts.DataDir == "" {
		return nil, errors.New("the gateway needs a data_dir, where it keeps what clients have submitted")
	}
	anonymous := opts.Consul
	anonymous.Token, anonymous.TokenFile, anonymous.BasicAuth, anonymous.Namespace, anonymous.Partition, anonymous.Version = "", "", "", "", "", ""
	anonymous.Relay = true
	if g.reader, err = consul.New(anonymous); err != nil {
		return nil, err
	}
	if g.records, err = ledger.Open(filepath.Join(opts.DataDir, "gateway.db"), g.Log); err != nil {
		return nil, err
	}
	if g.logins, err = g.openLogins(); err != nil {
		return nil, errors.Join(err, g.records.Close())
	}
	if err := g.listen(); err != nil {
		return nil, errors.Join(err, g.records.Close(), g.logins.Close())
	}
	g.joinClaims()
	g.Rejudge()

	base, transport := g.reader.Transport()
	g.agent = proxy.New(proxy.Options{Base: base, Transport: transport, Wait: cmp.Or(opts.AgentWait, DefaultAgentWait), Limit: g.connectionLimit, Log: g.Log})
	g.lifetime, g.stop = context.WithCancel(context.WithoutCancel(ctx))
	g.workers.Go(func() { g.sweepUntil(g.lifetime) })
	g.workers.Go(func() { g.sweepCatalogUntil(g.lifetime) })
	g.serve()
	return g, nil
}

func newLRU[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](size) // it fails only without a size
	return cache
}

func (g *Gateway) connectionLimit() int {
	return cmp.Or(g.AgentConnections, g.Host.Provider().ConnectionLimit(), proxy.DefaultLimit)
}

// RotateUpstream takes in new TLS files for the way to the agent.
func (g *Gateway) RotateUpstream(ctx context.Context) error {
	rotation, err := g.reader.Rotate(ctx)
	if rotation.TLS {
		g.agent.Transport.CloseIdleConnections()
	}
	return err
}

// Close answers open blocking queries with the current value, and lets calls under way finish.
func (g *Gateway) Close() error {
	g.stopServing()
	g.agent.Close()
	g.reader.Close()
	g.stop()
	g.probes.Close()
	g.workers.Wait()
	return errors.Join(g.records.Close(), g.logins.Close())
}
