package daemon

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/preview"
	"github.com/policy-registrar/registrar/internal/status"
)

// fleetHost shows a member the daemon.
type fleetHost struct{ *daemon }

func (h fleetHost) Node(ctx context.Context) (string, error) {
	env, err := h.consul.Load().Environment(ctx)
	if env.Node.Datacenter != "" {
		return env.Node.Name, nil
	} else if err == nil {
		err = errors.New("the token cannot read the agent, so the member does not know its node; give it agent:read")
	}
	return "", err
}

// knownNode is Node without a call to the agent, once the name is known.
func (h fleetHost) knownNode(ctx context.Context) (string, error) {
	if node := h.consul.Load().Known().Node; node.Datacenter != "" {
		return node.Name, nil
	}
	return h.Node(ctx)
}

func (h fleetHost) Submissions() []model.Submission { return previewed(h).Submissions() }

func (h fleetHost) Begin() {
	if h.fleet.mayBegin {
		h.stopAwaitingRelease()
	}
}

// onMainLoop runs a task between two reloads, and waits for it.
func (h fleetHost) onMainLoop(ctx context.Context, task func()) error {
	done := make(chan struct{})
	select {
	case h.fleet.tasks <- func() { defer close(done); task() }:
		<-done
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// download follows reloads of the bundles block.
func (h fleetHost) download(ctx context.Context, address string) ([]byte, error) {
	var settings config.Hooks
	if err := h.onMainLoop(ctx, func() { settings = h.config.Hooks }); err != nil {
		return nil, err
	}
	return hookset.Download(settings)(ctx, address)
}

// load returns nil for no release.
func (h fleetHost) load(ctx context.Context, c config.Config, release fleet.Unpacked) (*hookset.Release, error) {
	if release.Digest == "" {
		return nil, nil
	}
	c.Hooks.WasAccepted = true // by its publisher
	loaded, err := hookset.LoadRelease(ctx, c, release.Dir, h.Log)
	if err != nil {
		return nil, hookset.Relative(err, release.Dir)
	}
	loaded.Digest = release.Digest
	return loaded, nil
}

// try compiles a release, which the caller must close. It compares that with the hooks in force, unless within is zero.
func (h fleetHost) try(
	ctx context.Context, release fleet.Unpacked, within time.Duration,
) (_ *hookset.Release, effects fleet.Effects, err error) {
	var c config.Config
	if err := h.onMainLoop(ctx, func() { c = h.config }); err != nil {
		return nil, effects, err
	}
	loaded, err := h.load(ctx, c, release)
	if err != nil || within == 0 {
		return loaded, effects, err
	}
	inForce, done := h.hooks.Use()
	before, beforeErr := inForce.Quiet()
	after, afterErr := inForce.With(loaded)
	done() // the two keep open what they need, so that a reload need not wait for them
	if err = errors.Join(beforeErr, afterErr); err == nil {
		effects, err = h.compare(ctx, before, after, within)
		effects.RefusesCommands = slices.ContainsFunc(after.Probes(), func(p model.Probe) bool { return p.Refusal != "" })
		before.Close()
		after.Close()
	}
	return loaded, effects, errors.Join(err, ctx.Err())
}

func (h fleetHost) compare(ctx context.Context, before, after model.Admitter, within time.Duration) (fleet.Effects, error) {
	p, deadline := previewed(h), time.Now().Add(within)
	all, isRead := p.Submissions(), true
	if h.awaitsRelease() || p.IsStarting() {
		_ = h.onMainLoop(ctx, func() { all, isRead = p.SubmissionsUnder(ctx, before, within/2) }) // try looks at ctx
	}
	if !isRead {
		return fleet.Effects{}, &fleet.UnableError{
			Cause: errors.New("its sources or its agent were not read in time, so its services are not judged"),
		}
	}
	before, after = preview.Anywhere(before), preview.Anywhere(after)
	return fleet.EffectsOf(preview.Compare(ctx, all, before, after, time.Until(deadline))), nil
}

func (h fleetHost) Preview(ctx context.Context, release fleet.Unpacked, within time.Duration) (fleet.Effects, error) {
	loaded, effects, err := h.try(ctx, release, within)
	loaded.Close()
	return effects, err
}

func (h fleetHost) Swap(
	ctx context.Context, release fleet.Unpacked, within time.Duration, overrideBrake bool,
) (fleet.Effects, error) {
	loaded, effects, err := h.try(ctx, release, within)
	if err == nil {
		var refusal error
		stopped := h.onMainLoop(ctx, func() { refusal = h.swapRelease(ctx, loaded, overrideBrake) })
		err = errors.Join(stopped, refusal)
	}
	if err != nil {
		loaded.Close()
	}
	return effects, err
}

// swapRelease is a reload that reads no file, so that a typo on one node holds up no roll-out.
func (d *daemon) swapRelease(ctx context.Context, release *hookset.Release, overrideBrake bool) error {
	set, err := d.loader.Replace(ctx, d.config, release, overrideBrake, d.Log)
	if err != nil {
		return err
	}
	defer d.countClaims(set)()
	d.loader.Release.Close()
	d.loader.Release = release
	d.hooks.Swap(set)
	d.noteHooks()
	d.engine.SetAdmitter(&d.hooks)
	if d.gateway != nil {
		d.gateway.Rejudge()
	}
	d.stopAwaitingRelease()
	return nil
}

func (h fleetHost) Summary() (fleet.Counts, []string) { return h.status().ForFleet() }

// fleetStatus is nil outside a fleet.
func (d *daemon) fleetStatus() *status.Fleet {
	m := d.fleet
	if m == nil {
		return nil
	}
	view := m.View()
	s := &status.Fleet{Prefix: m.Prefix, Release: view.Release, Serial: view.Pointer.Serial}
	if stage := view.Pointer.Stage; stage != nil {
		s.Rollout = &status.Rollout{Release: view.Pointer.Release.Digest, Percent: stage.Percent}
	}
	if err := d.claimStore.Err(); err != nil {
		s.OfProcess = append(s.OfProcess, err.Error())
	}
	if c := m.coordinator.Load(); c != nil {
		election, last := c.State()
		s.Coordinator = &status.Coordinator{Leader: election.Leader, Leading: election.Leading, Audited: last.Time, Instances: last.Instances, Members: last.Members}
		if last.Judged != nil {
			s.Coordinator.Judged, s.Coordinator.Findings = last.Judged, last.Judged.Findings
		}
		if election.Err != nil {
			s.OfProcess = append(s.OfProcess, "it cannot stand as the coordinator: "+election.Err.Error())
		} else if last.Err != "" {
			s.OfProcess = append(s.OfProcess, "the coordinator cannot audit the catalog: "+last.Err)
		}
	}
	s.Problems = slices.Concat([]string{}, view.Problems, s.OfProcess)
	return s
}
