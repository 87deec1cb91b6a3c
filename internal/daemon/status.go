package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/daemon/admin"
	"github.com/policy-registrar/registrar/internal/daemon/overview"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/provider/consul"
)

// loaded is what other goroutines may know of the configuration in force.
type loaded struct {
	owner, digest string
	resync        time.Duration
	hooks         []status.Hook
	reload        status.Reload
	warnings      []core.Problem
	bundles       []status.Bundle
	// lastGood is nil in a process that keeps no hooks.
	lastGood *status.LastGoodHooks
	// loading is set until the first hooks are in force.
	loading bool
}

func (d *daemon) noteLoading() {
	d.loaded.Store(&loaded{owner: d.config.Services.Owner, resync: d.config.Services.Resync, hooks: []status.Hook{}, reload: status.Reload{Time: d.started, Cause: "start"}, loading: true})
}

// noteKept takes the result of keeping the hooks in force.
func (d *daemon) noteKept(err error) {
	next := *d.loaded.Load()
	next.lastGood = &status.LastGoodHooks{InForce: next.lastGood.InForce, Kept: d.loader.LastGood.Kept}
	if err != nil {
		next.lastGood.Error = err.Error()
	}
	d.loaded.Store(&next)
}

// noteBundles takes the result of a poll.
func (d *daemon) noteBundles() {
	next := *d.loaded.Load()
	next.bundles = d.loader.DescribeBundles(d.config, d.hooks.Set())
	d.loaded.Store(&next)
}

func (d *daemon) noteReload(cause string, fixed []string, err error) {
	now, before, set := time.Now(), d.loaded.Load(), d.hooks.Set()
	next := &loaded{
		owner: d.config.Services.Owner, resync: d.config.Services.Resync, digest: set.Digest(),
		reload:   status.Reload{Time: now, Cause: cause, LastGood: now, NeedsRestart: fixed},
		warnings: set.Warnings, bundles: d.loader.DescribeBundles(d.config, set),
	}
	if err != nil {
		next.reload.Error, next.reload.LastGood, next.reload.NeedsRestart = redact.Text(err.Error()), before.reload.LastGood, before.reload.NeedsRestart
	}
	if refusal, isBraked := errors.AsType[*hookset.BrakeError](err); isBraked {
		next.reload.Braked = refusal.Digest
	}
	if keeper := d.loader.LastGood; keeper != nil {
		next.lastGood = &status.LastGoodHooks{InForce: set.StandsInFor != nil, Kept: keeper.Kept}
		if before.lastGood != nil {
			next.lastGood.Error = before.lastGood.Error
		}
		if next.lastGood.InForce {
			next.reload.LastGood = keeper.Kept
		}
	}
	next.hooks = hooksOf(set)
	d.loaded.Store(next)
}

// noteHooks takes a change of the hooks that was no reload.
func (d *daemon) noteHooks() {
	next, set := *d.loaded.Load(), d.hooks.Set()
	next.digest, next.hooks, next.warnings = set.Digest(), hooksOf(set), set.Warnings
	d.loaded.Store(&next)
}

func hooksOf(set *hookset.Set) []status.Hook {
	all := []status.Hook{}
	for _, h := range set.Hooks() {
		all = append(all, status.Hook{Name: h.Name, Kind: h.Kind, Mode: h.Mode, Digest: h.Digest})
	}
	return all
}

func (d *daemon) startAdmin(context.Context) (err error) {
	settings := d.config.Admin
	if settings.Address == admin.Off {
		return nil
	}
	d.admin, err = admin.Start(admin.Options{
		Settings: settings, Inherited: d.inherited, Status: d.status, Overview: d.openOverview(),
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
	reader := overview.New(overview.Options{Fleet: d.fleet.Fleet, DataDir: d.config.DataDir, Agent: func() (*consul.Provider, consul.Options) {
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
	s := status.Status{
		Format: status.Format, Version: d.Version, Owner: now.owner, Started: d.started, Time: time.Now(), Unready: d.unready(report),
		Services: make([]status.Service, 0, len(report.Services)), Hooks: now.hooks, HooksDigest: now.digest, Reload: now.reload, Credentials: d.rotation.status(),
		LastGoodHooks: now.lastGood, HookWarnings: now.warnings, Bundles: now.bundles, Fleet: d.fleetStatus(), Elections: d.externals.elections(),
	}
	if d.gateway != nil {
		report.Services = append(report.Services, d.gateway.Statuses()...)
		report.Sources = append(report.Sources, model.SourceStatus{
			SourceInfo: core.SourceInfo{Kind: model.GatewaySource, Name: model.GatewaySource}, Reported: d.started, Complete: true,
		})
	}
	sources, providers := map[string]status.Source{}, map[string]status.Provider{}
	for _, source := range report.Sources {
		sources[source.Name] = status.NewSource(source)
	}
	for _, provider := range report.Providers {
		described := status.NewProvider(provider, now.resync)
		if provider.Name == config.LocalProvider {
			described.StoreError = d.builtIn.disk.trouble()
		}
		s.Providers, providers[provider.Name] = append(s.Providers, described), described
	}
	counts := map[string]int{}
	for _, service := range report.Services {
		id, around := service.ScopedID(), status.Surroundings{Source: sources[service.Source]}
		if service.Source == model.GatewaySource {
			service.Provider, around.Written = d.gateway.Provider, d.gateway.Registered(id) // the engine learns of it only at its next resync
		}
		observed, _ := d.engine.ObservedIn(id)
		around.Sidecar, _ = d.engine.ObservedIn(id.With(model.SidecarID(id.ID)))
		around.Provider = providers[cmp.Or(observed.Provider, service.Provider)]
		described := status.NewService(service, observed).In(around)
		described.Recovered = service.Source == model.GatewaySource && d.gateway.IsRecovered(id)
		s.Services = append(s.Services, described)
		counts[service.Source]++
	}
	status.SortServices(s.Services)
	for _, source := range report.Sources {
		described := sources[source.Name]
		described.Services = counts[source.Name]
		s.Sources = append(s.Sources, described)
	}
	return s
}

// awaitFirstSync sees to it that the end of the first sync is noticed even if nobody asks.
func (d *daemon) awaitFirstSync(ctx context.Context) {
	for len(d.unready(d.engine.Report())) > 0 {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
}

// unready lists what readiness waits for. One service's trouble is never a reason.
func (d *daemon) unready(report model.Report) []string {
	if d.loaded.Load().loading {
		return []string{"the hooks are loading"}
	} else if d.awaitsRelease() {
		return []string{"the fleet's release has not come"}
	}
	reasons := []string{}
	for _, source := range report.Sources {
		if !hasBeenRead(report, source.Name) {
			reasons = append(reasons, fmt.Sprintf("source %s has not been read", source.Name))
		}
	}
	for _, p := range report.Providers {
		if p.Err != nil || p.Listed.IsZero() {
			reasons = append(reasons, fmt.Sprintf("provider %s is not synced", p.Name))
		}
	}
	if len(reasons) == 0 && !d.converged.Load() {
		if slices.ContainsFunc(report.Services, func(s core.Status) bool { return s.State == core.StatePending && !d.externals.standsBy(s) }) {
			return append(reasons, "the first sync is under way")
		}
		d.converged.Store(true)
	}
	return reasons
}
