package daemon

import (
	"context"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/gateway"
	"github.com/policy-registrar/registrar/provider/consul"
)

// gatewayHost shows the gateway the hooks and the engine in force, which a reload replaces.
type gatewayHost struct{ *daemon }

func (h gatewayHost) Admit(ctx context.Context, req core.Request) core.Decision {
	return h.hooks.Admit(ctx, req)
}

func (h gatewayHost) Engine() *core.Engine          { return h.running.Load().engine }
func (h gatewayHost) Provider() *consul.Provider    { return h.running.Load().consul }
func (h gatewayHost) Environment() core.Environment { return h.Provider().Known() }

func (d *daemon) startGateway(ctx context.Context) (err error) {
	if c := d.config; c.Gateway != nil {
		d.gateway, err = gateway.Start(ctx, gateway.Options{
			Settings: *c.Gateway, Host: gatewayHost{d}, Consul: c.Services.Consul, Owner: c.Services.Owner, DataDir: c.DataDir,
			Limits: c.Hooks.Limits, Sweep: c.Services.Resync, Observer: d.decisions.Observer(), Log: d.Log,
		})
	}
	return err
}

func (d *daemon) stopGateway() {
	if d.gateway == nil {
		return
	}
	if err := d.gateway.Close(); err != nil {
		d.Log.Error("closing the gateway's store", "error", err)
	}
}
