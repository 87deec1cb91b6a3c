package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/daemon/admin"
	"github.com/policy-registrar/registrar/internal/daemon/overview"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/internal/support/text"
	"github.com/policy-registrar/registrar/provider/consul"
)

// loaded is what other goroutines may know of the configuration in force. It is never changed in place.
type loaded struct {
	// Status has only what a load decides. It is Unready until the first hooks are in force.
	status.Status
	resync time.Duration
}

// note replaces what is loaded. Only the main loop calls it.
func (d *daemon) note(change func(*status.Status)) {
	next := loaded{resync: d.config.Services.Resync}
	if before := d.loaded.Load(); before != nil {
		next.Status = before.Status
	}
	change(&next.Status)
	d.loaded.Store(&next)
}

func (d *daemon) noteLoading() {
	d.note(func(s *status.Status) {
		s.Format, s.Version, s.Owner, s.Started = status.Format, d.Version, d.config.Services.Owner, d.started
		s.Hooks, s.Reload = []status.Hook{}, status.Reload{Time: d.started, Cause: "start"}
		s.Unready = []string{"the hooks are loading"}
	})
}

// noteKept takes the result of keeping the hooks in force.
func (d *daemon) noteKept(err error) {
	d.note(func(s *status.Status) {
		kept := d.loader.LastGood.Kept
		s.LastGoodHooks = &status.LastGoodHooks{InForce: s.OnLastGoodHooks(), Kept: kept, Error: text.OfError(err)}
	})
}

// noteHooks takes a change of the hooks, or of what is known of their bundles, that was no reload.
func (d *daemon) noteHooks() { d.note(d.describeHooks) }

func (d *daemon) describeHooks(s *status.Status) {
	set := d.hooks.Set()
	s.HooksDigest, s.HookWarnings, s.Bundles = set.Digest(), set.Warnings, d.loader.DescribeBundles(d.config, set)
	s.Hooks = []status.Hook{}
	for _, h := range set.Hooks() {
		s.Hooks = append(s.Hooks, status.Hook{Name: h.Name, Kind: h.Kind, Mode: h.Mode, Digest: h.Digest})
	}
}

func (d *daemon) noteReload(cause string, fixed []string, err error) {
	attempt := status.Reload{Time: time.Now(), Cause: cause, NeedsRestart: fixed, Error: redact.Text(text.OfError(err))}
	if refusal, isBraked := errors.AsType[*hookset.BrakeError](err); isBraked {
		attempt.Braked = refusal.Digest
	}
	d.note(func(s *status.Status) {
		if keeper := d.loader.LastGood; keeper != nil {
			before := cmp.Or(s.LastGoodHooks, &status.LastGoodHooks{})
			isInForce := d.hooks.Set().StandsInFor != nil
			s.LastGoodHooks = &status.LastGoodHooks{InForce: isInForce, Kept: keeper.Kept, Error: before.Error}
		}
		s.Unready = nil
		s.NoteReload(attempt)
		d.describeHooks(s)
	})
}

func (d *daemon) startAdmin(context.Context) (err error) {
	settings := d.config.Admin
	if settings.Address == admin.Off {
		return nil
	}
	d.admin, err = admin.Start(admin.Options{
		Settings: settings, Inherited: d.inherited, Status: d.status, Decisions: d.lastDecisions, Overview: d.openOverview(),
		Responsive: d.awaitEngine, Metrics: d.metrics.Handler(), Log: d.Log,
	})
	if call, ok := errors.AsType[*os.SyscallError](err); ok && call.Syscall == "bind" && settings.Address == admin.DefaultAddress {
		d.Log.Warn("going on without the admin listener; give this registrar its own --admin-addr", "error", err)
		return nil
	} else if err != nil {
		return fmt.Errorf("the admin listener: %w", err)
	}
	d.atExit(d.admin.Close)
	d.addresses.Admin = d.admin.Listening
	d.Log.Info("the admin listener is open", "admin", d.admin.Listening)
	if host, _, _ := net.SplitHostPort(d.admin.Listening); host != "" && !net.ParseIP(host).IsLoopback() && settings.CertFile == "" {
		d.Log.Warn("the admin listener has no cert_file, so its token crosses the network in clear")
	}
	return nil
}

// openOverview returns nil outside a fleet.
func (d *daemon) openOverview() *overview.Reader {
	if d.fleet == nil {
		return nil
	}
	reader := overview.New(overview.Options{Fleet: d.fleet.Fleet, DataDir: d.config.DataDir, Audit: d.lastAudit, Agent: func() (*consul.Provider, consul.Options) {
		link := d.consul.Load()
		return link.Provider, link.options
	}})
	d.atExit(reader.Close)
	return reader
}

// awaitEngine blocks for ever if the engine has hung.
func (d *daemon) awaitEngine() { d.engine.Providers() }

func (d *daemon) status() status.Status {
	now, report := d.loaded.Load(), d.engine.Report()
	s, process := now.Status, status.Process{Engine: d.engine, Resync: now.resync}
	s.Time, s.Unready, s.Fleet = time.Now(), d.unready(report), d.fleetStatus()
	s.Credentials, s.Elections = d.rotation.Status(), d.externals.Elections()
	if d.gateway != nil {
		process.Gateway, process.GatewayProvider = d.gateway, d.gateway.Provider
	}
	s.Describe(report, process)
	for i, provider := range s.Providers {
		if provider.Name == config.LocalProvider {
			s.Providers[i].StoreError = d.builtIn.disk.trouble()
		}
	}
	return s
}

// awaitFirstSync sees to it that the end of the first sync is noticed even if nobody asks.
func (d *daemon) awaitFirstSync(ctx context.Context) {
	for ctx.Err() == nil && len(d.unready(d.engine.Report())) > 0 {
		backoff.Sleep(ctx, time.Second)
	}
}

func (d *daemon) unready(report model.Report) []string {
	if reasons := d.loaded.Load().Unready; reasons != nil {
		return reasons
	} else if d.awaitsRelease() {
		return []string{"the fleet's release has not come"}
	}
	reasons := status.Unready(report, d.externals.Elections(), !d.converged.Load())
	if len(reasons) == 0 {
		d.converged.Store(true)
	}
	return reasons
}
