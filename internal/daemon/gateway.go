package daemon

import (
	"cmp"
	"context"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/gateway"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/why"
	"github.com/policy-registrar/registrar/provider/consul"
)

// gatewayHost shows the gateway the engine, and the hooks in force.
type gatewayHost struct {
	*daemon
	*hookset.Live
}

func (h gatewayHost) HooksLoaded() <-chan struct{} { return h.hooksLoaded }

func (h gatewayHost) Engine() *core.Engine           { return h.engine }
func (h gatewayHost) Environment() model.Environment { return h.Provider().Known() }

func (h gatewayHost) Provider() *consul.Provider {
	if h.builtIn != nil && h.builtIn.agent != nil {
		return h.builtIn.agent
	}
	return h.consul.Load().Provider
}

func (d *daemon) startGateway(ctx context.Context) (err error) {
	c := d.config
	if c.Gateway == nil {
		return nil
	}
	opts := gateway.Options{
		Settings: *c.Gateway, Host: gatewayHost{d, &d.hooks}, Inherited: d.inherited,
		Consul: c.Services.Consul, Owner: c.Services.Owner, DataDir: c.DataDir,
		Limits: c.Hooks.Limits, Sweep: c.Services.Resync, Observers: d.observers, Provider: c.GatewayProvider, Log: d.Log,
		Claims: &d.claims, Memory: &d.memory, Precedents: d.inCatalog(), ProbeTLS: d.probeTLS,
		AllRefusals: d.sharedRefusals(),
	}
	if c.GatewayProvider == config.LocalProvider { // without a data directory, neither outlives the process
		opts.Consul, opts.DataDir = d.builtIn.backDoor, cmp.Or(c.DataDir, d.builtIn.scratch)
	}
	if d.gateway, err = gateway.Start(ctx, opts); err != nil {
		return err
	}
	d.addresses.Gateway = d.gateway.Listening
	d.atExit(func() {
		d.flushOutputs()
		if err := d.gateway.Close(); err != nil {
			d.Log.Error("closing the gateway's store", "error", err)
		}
	})
	return nil
}

// sharedRefusals are what the gateway answers `registrar why` from.
func (d *daemon) sharedRefusals() *why.Shared {
	var joined *why.FleetReader
	if d.fleet != nil {
		joined = &why.FleetReader{Fleet: d.fleet.Fleet}
	}
	isAlone := d.config.GatewayProvider == config.LocalProvider
	return &why.Shared{Read: func(ctx context.Context) why.Listing {
		select {
		case <-d.hooksLoaded: // by then the process has all the parts that a status reads
			return why.ReadRegistrar(ctx, d.status(), joined, isAlone)
		default:
			return why.Listing{Unseen: []string{"refusals: the registrar that answered has no hooks in force yet"}}
		}
	}}
}
