// Package gateway stands where clients expect a Consul agent. It judges each
// registration and passes the rest through, always with the caller's own token.
// docs/gateway.md is the guide.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/support/credential"
	"github.com/policy-registrar/registrar/internal/support/listen"
	"github.com/policy-registrar/registrar/provider/consul"
)

// Bounds on clients that are slow, and on stopping.
const (
	headerTimeout, bodyTimeout, idleTimeout = 10 * time.Second, time.Minute, 2 * time.Minute
	shutdownTimeout                         = 2 * time.Second
)

// Settings are the gateway block of the configuration.
type Settings struct {
	listen.Settings
	// ShowAdmitted turns off the submitted view.
	ShowAdmitted bool
	// AllowWrites are more paths that writes may be forwarded to, with all below them.
	AllowWrites []string
	// NomadServices are the names under which Nomad registers itself.
	NomadServices []string
	// TwoStepServices are patterns for the names of services that add their checks in a second call.
	TwoStepServices []string
	// AgentConnections is the agent's http_max_conns_per_client, for when it cannot be read.
	AgentConnections int
}

// Host is the process that the gateway is a part of.
type Host interface {
	core.Admitter
	// Environment is what is known of the agent now.
	Environment() core.Environment
	// Engine holds the services that clients must not overwrite.
	Engine() *core.Engine
	// Provider reads with registrar's own token. No client's request goes through it.
	Provider() *consul.Provider
}

// Options configure a Gateway.
type Options struct {
	Settings
	Host Host
	// Provider is the engine's name for the agent. The default is Consul's.
	Provider string
	Consul   consul.Options
	Owner    string
	DataDir  string
	Limits   hooks.Limits
	// Sweep is how often records are compared with the agent and the hooks.
	Sweep time.Duration
	// Observers get decisions and statuses, from many goroutines.
	Observers []core.Observer
	Log       hclog.Logger
}

// Gateway is an http.Handler with a listener and a store.
type Gateway struct {
	Options
	// Listening is the address that the gateway got.
	Listening string
	// Certificates are the listener's.
	Certificates *credential.TLS

	refusals refusals
	agent    *upstream
	records  *records
	server   *http.Server
	// rejudge asks for every record to be judged again.
	rejudge chan struct{}
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Start opens the store and listens. The caller must Close the gateway.
func Start(ctx context.Context, opts Options) (_ *Gateway, err error) {
	g := &Gateway{Options: opts, rejudge: make(chan struct{}, 1), refusals: refusals{byID: map[string]refused{}}}
	g.Limits, g.Log, g.Provider = opts.Limits.WithDefaults(), opts.Log.Named("gateway"), cmp.Or(opts.Provider, core.DefaultProvider)
	switch {
	case opts.DataDir == "":
		return nil, errors.New("the gateway needs a data_dir, where it keeps what clients have submitted")
	case opts.Consul.CertFile != "" && opts.ClientCAFile == "":
		return nil, errors.New("the gateway would lend its client certificate for Consul to any caller; set its client_ca_file")
	}
	g.meetAgent(ctx)
	if g.agent, err = newUpstream(opts.Consul, g.Log); err != nil {
		return nil, err
	}
	if g.records, err = openRecords(filepath.Join(opts.DataDir, "gateway.db"), g.Log); err != nil {
		return nil, err
	}
	listener, certificates, err := opts.Listen("gateway")
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the gateway cannot listen: %w", err), g.records.store.Close())
	}

	g.server = &http.Server{
		Handler: g, ReadHeaderTimeout: headerTimeout, ReadTimeout: bodyTimeout, IdleTimeout: idleTimeout,
		ErrorLog: g.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	ctx, g.stop = context.WithCancel(context.WithoutCancel(ctx))
	g.workers.Go(func() { g.sweepUntil(ctx) })
	g.workers.Go(func() {
		if err := g.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			g.Log.Error("stopped listening", "error", err)
		}
	})
	g.Listening, g.Certificates = listener.Addr().String(), certificates
	g.Log.Info("listening", "address", g.Listening)
	return g, nil
}

// meetAgent has the environment learnt before the first client is judged.
func (g *Gateway) meetAgent(ctx context.Context) {
	const comfortable = 1000
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	// The engine reports an agent that is down, and learns the limit when it is back.
	if _, err := g.Host.Provider().Environment(ctx); err == nil && g.connectionLimit() < comfortable {
		g.Log.Warn("all clients share the agent's limit of connections for one client; raise its limits.http_max_conns_per_client", "limit", g.connectionLimit())
	}
}

func (g *Gateway) connectionLimit() int {
	const consulDefault = 200
	return cmp.Or(g.AgentConnections, g.Host.Provider().ConnectionLimit(), consulDefault)
}

// Rejudge finds the services that the hooks now in force would treat differently.
func (g *Gateway) Rejudge() {
	select {
	case g.rejudge <- struct{}{}:
	default:
	}
}

// RotateUpstream takes in new TLS files for the way to the agent.
func (g *Gateway) RotateUpstream(ctx context.Context) error {
	rotation, err := g.agent.reader.Rotate(ctx)
	if rotation.TLS {
		g.agent.close()
	}
	return err
}

// Close lets writes finish, then cuts off blocking queries, which clients repeat.
func (g *Gateway) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	if g.server.Shutdown(ctx) != nil {
		_ = g.server.Close()
	}
	g.stop()
	g.workers.Wait()
	g.agent.close()
	return g.records.close()
}
