package daemon

import (
	"context"
	"errors"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/coordinator"
	"github.com/policy-registrar/registrar/internal/fleet/shared"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/provider/consul"
)

// membership is a daemon's part in a fleet.
type membership struct {
	*fleet.Member
	// coordinator is nil until the node's name is known, and on a member that does not stand for election.
	coordinator atomic.Pointer[coordinator.Coordinator]
	// tasks are run by the goroutine that owns the configuration and the loader.
	tasks chan func()

	// kept is the release on disk at the start, unless keptErr says why it cannot be read.
	kept    fleet.Unpacked
	keptErr error
	// mayBegin is set at a start that has hooks to go on with if the fleet's release does not come.
	mayBegin bool
	// awaitsRelease is set while nothing may be judged, since the fleet's release may be another than the one in force.
	awaitsRelease atomic.Bool
}

// agentInForce follows reloads of the consul block.
type agentInForce struct{ *daemon }

func (a agentInForce) Call(ctx context.Context, method, path string, query url.Values, body any) ([]byte, uint64, error) {
	return a.consul.Load().Call(ctx, method, path, query, body)
}

// joinFleet comes before the gateway and the engine's start, whose claims the fleet must know.
func (d *daemon) joinFleet(context.Context) error {
	c := d.config
	if c.Fleet == nil {
		return nil
	} else if c.DataDir == "" {
		return errors.New("a member of a fleet needs a data_dir, where it keeps the release in force")
	} else if _, err := c.Fleet.ReadTrust(); err != nil {
		return err
	}
	host, m := fleetHost{d}, &membership{tasks: make(chan func())}
	opts := fleet.MemberOptions{
		Fleet: fleet.Fleet{Settings: *c.Fleet, KV: consulapi.Client{Consul: agentInForce{d}}}, Host: host, Owner: c.Services.Owner, Version: d.Version,
		Disk: fleet.DiskIn(c.DataDir, hookset.UnpackedSize(c.Hooks)), Download: host.download, Log: d.Log.Named("fleet"),
		HasOwnCatalog: d.builtIn != nil, Refusals: d.refusals,
	}
	d.storeClaims(claims.StoreOptions{
		Shared: shared.Storage{Fleet: opts.Fleet}, Folder: claims.Folder(filepath.Join(opts.Disk.Dir, "claims")),
		Member: func(ctx context.Context) (string, error) {
			node, err := host.knownNode(ctx)
			return fleet.Name(node, opts.Owner), err
		},
	})
	opts.Disturbed = d.claimStore.Verify
	m.Member, m.kept, m.keptErr = fleet.NewMember(opts)
	count := d.loader.Called
	d.loader.Called = func(step hooks.Step) {
		count(step)
		if step.Err == nil || step.Mode == hooks.DryRun {
			return
		}
		m.ServiceFailed(step.Input.Service)
		if strings.HasPrefix(step.Hook, config.ReleasePrefix) {
			m.HookFailed(step.Hook, step.Input.Service, step.Err)
		}
	}
	d.hooks.Lacks = m.Lacks
	m.awaitsRelease.Store(true)
	d.fleet = m
	return nil
}

// loadKeptRelease is part of loading the first hooks. A release that is kept and does not load is waited for, even in an optional fleet.
func (d *daemon) loadKeptRelease(ctx context.Context) {
	m := d.fleet
	if m == nil {
		return
	}
	err := m.keptErr
	if err == nil && m.kept.Digest != "" {
		d.loader.Release, err = fleetHost{d}.load(ctx, d.config, m.kept)
	}
	m.Loaded(m.kept, err)
	m.mayBegin = err == nil && (m.kept.Digest != "" || m.Optional)
}

func (d *daemon) awaitsRelease() bool { return d.fleet != nil && d.fleet.awaitsRelease.Load() }

// stopAwaitingRelease lets the gateway and the engine go on. It may be called from any goroutine.
func (d *daemon) stopAwaitingRelease() {
	if d.fleet.awaitsRelease.Swap(false) {
		close(d.hooksLoaded)
	}
}

// runFleet returns the tasks to run, and what to call in place of startEngine, which has to wait for the release too.
func (d *daemon) runFleet(ctx context.Context, running *sync.WaitGroup, startEngine func()) (tasks <-chan func(), startOrWait func()) {
	m := d.fleet
	if m == nil {
		return nil, startEngine
	}
	running.Go(func() { m.Run(ctx) })
	if m.Coordinator {
		opts := d.coordinatorOptions()
		running.Go(func() { d.coordinate(ctx, opts) })
	}
	if !m.mayBegin {
		d.Log.Warn("waiting for the fleet's release; nothing is registered until then")
	}
	asked := make(chan struct{})
	running.Go(func() {
		for _, awaited := range []chan struct{}{asked, d.hooksLoaded} {
			select {
			case <-awaited:
			case <-ctx.Done():
				return
			}
		}
		startEngine()
	})
	return m.tasks, sync.OnceFunc(func() { close(asked) })
}

func (d *daemon) coordinatorOptions() coordinator.Options {
	return coordinator.Options{
		NomadServices: d.config.NomadServices(),
		Fleet:         d.fleet.Fleet, Found: d.notifier.Found, Period: d.config.Services.Resync, Log: d.fleet.Log,
		Agent: func() *consul.Provider { return d.consul.Load().Provider },
		Hooks: func() *coordinator.Hooks {
			set, done := d.hooks.Use()
			defer done()
			if set == nil || d.awaitsRelease() {
				return nil
			}
			quiet, err := set.Quiet()
			if err != nil {
				return nil
			}
			return &coordinator.Hooks{Chain: quiet, Digest: quiet.Digest(), Grace: claims.Grace(&d.claims), Close: quiet.Close}
		},
	}
}

func (d *daemon) coordinate(ctx context.Context, opts coordinator.Options) {
	for failures := 1; ; failures++ {
		if node, err := (fleetHost{d}).Node(ctx); err == nil {
			opts.Name = fleet.Listed{Node: node, Owner: d.fleet.Owner}.String()
			break
		} else if !backoff.Sleep(ctx, backoff.Policy{First: time.Second, Limit: 30 * time.Second}.After(failures)) {
			return
		}
	}
	c := coordinator.New(opts)
	d.fleet.coordinator.Store(c)
	c.Run(ctx)
}
