package docker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/backoff"
)

const (
	// surveyConcurrency bounds the inspections that follow a listing. Those of events do not wait for them.
	surveyConcurrency = 4
	// patience is how long anything waits for one inspection, which may then go on until callTimeout.
	patience = 2 * time.Second
)

// reconnectBackoff stays short, since no container's death is seen meanwhile.
var reconnectBackoff = backoff.Policy{First: 250 * time.Millisecond, Limit: time.Second}

var errOverdue = fmt.Errorf("the engine has not described it within %s; its services stay as they are", patience)

// Run implements model.Source. While the engine is away, snapshots are partial.
func (s *Source) Run(ctx context.Context, publish func(model.Snapshot)) error {
	defer func() { _ = s.engine.Load().Close() }()
	for failures := 1; ; failures++ {
		err := s.follow(ctx, publish)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		publish(model.Snapshot{Partial: true, Problems: []model.Problem{{
			Origin: s.engine.Load().DaemonHost(), Message: fmt.Sprintf("cannot follow the Docker engine; its services stay as they are: %s", err),
		}}})
		if !backoff.Sleep(ctx, reconnectBackoff.After(failures)) {
			return ctx.Err()
		}
	}
}

// follower is one connection to the engine. Calls run in goroutines of their own, so that one which
// hangs holds up nothing. They send a step back, and only the goroutine of follow changes any state.
type follower struct {
	*Source
	ctx   context.Context
	calls sync.WaitGroup
	// onPodman is set before the first call.
	onPodman bool
	steps    chan func() error
	// isDue is set by a step that should be published.
	isDue bool

	// A survey inspects every container after a listing. backlog has those that it has yet
	// to begin, and surveying counts those that it waits for.
	backlog     []string
	surveying   int
	hasSurveyed bool
	resyncTimer *time.Timer
	// beforeListing has the containers that were known when a listing began, and unlisted those
	// of them that it then lacked. An event takes its container out of both.
	beforeListing, unlisted map[string]bool
	inspections             map[string]*inspection
	// idle has the containers that the last listing showed only because they may be members of a pod.
	idle map[string]bool
	// bridges remembers, by ID, whether a network is one that publishes ports.
	bridges sync.Map
}

// inspection is one that is under way. A container has at most one.
type inspection struct {
	inSurvey bool
	// outdated is set if an event has come since it began.
	outdated bool
}

// follow subscribes before it lists, so that nothing falls between the two.
func (s *Source) follow(ctx context.Context, publish func(model.Snapshot)) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	f := &follower{Source: s, ctx: ctx, steps: make(chan func() error), resyncTimer: time.NewTimer(0), inspections: map[string]*inspection{}}
	defer f.calls.Wait()
	defer cancel()
	if err := s.negotiate(ctx); err != nil {
		return err
	}
	isReconnection := s.hasListed // so a death counts even if no listing succeeds any more
	filters := client.Filters{}.
		Add("type", "container", "network").
		Add("event", "start", "die", "kill", "pause", "unpause", "rename", "destroy", "health_status", "connect", "disconnect").
		Add("event", "died", "remove") // Podman filters by its own names for die and destroy
	if f.onPodman, err = isPodman(ctx, s.engine.Load()); err != nil {
		return err
	}
	if f.onPodman {
		filters.Add("event", "create") // a member of a pod has its port before it starts
		f.calls.Go(f.pollStops)
	}
	stream := s.engine.Load().Events(ctx, client.EventsListOptions{Filters: filters})
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-stream.Err:
			return fmt.Errorf("its event stream ended: %w", err)
		case <-f.resyncTimer.C:
			f.list()
		case step := <-f.steps:
			if err := step(); err != nil {
				return err
			}
		case event := <-stream.Messages:
			id, inspect := s.takeEvent(event)
			delete(f.beforeListing, id)
			delete(f.unlisted, id)
			if running := f.inspections[id]; running != nil {
				running.outdated = true
			} else if inspect {
				f.inspect(id, &inspection{})
			}
			f.isDue = true
		}
		if f.isDue && (f.hasSurveyed || isReconnection) {
			f.isDue = false
			publish(s.snapshot(!f.hasSurveyed))
		}
	}
}

// then has a step taken by the goroutine of follow.
func (f *follower) then(step func() error) {
	select {
	case f.steps <- step:
	case <-f.ctx.Done():
	}
}

// negotiate runs at each connection, since the engine may have been upgraded.
func (s *Source) negotiate(ctx context.Context) error {
	unusable := s.newClient() // new certificates that do not load leave the old client in force
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := s.engine.Load().Ping(ctx, client.PingOptions{NegotiateAPIVersion: true}); err != nil {
		return errors.Join(err, unusable)
	}
	return nil
}

func (f *follower) list() {
	f.unlisted, f.beforeListing = nil, map[string]bool{}
	for id := range f.containers {
		f.beforeListing[id] = true
	}
	f.calls.Go(func() {
		ctx, cancel := context.WithTimeout(f.ctx, callTimeout)
		defer cancel()
		listed, err := f.engine.Load().ContainerList(ctx, client.ContainerListOptions{All: f.opts.KeepFailed || f.onPodman})
		f.then(func() error {
			if err == nil {
				f.beginSurvey(listed.Items)
			}
			return err
		})
	})
}

// beginSurvey also inspects the containers that are no longer listed, and so finds that they have ended.
func (f *follower) beginSurvey(listed []container.Summary) {
	f.unlisted, f.beforeListing = f.beforeListing, nil
	wasIdle := f.idle
	f.idle = map[string]bool{}
	for _, item := range listed {
		known := f.containers[item.ID]
		isIdle := f.onPodman && !f.opts.KeepFailed && item.State != container.StateRunning && item.State != container.StatePaused
		f.idle[item.ID] = isIdle
		if hasJustEnded := isIdle && known.wasUp(); !hasJustEnded {
			delete(f.unlisted, item.ID)
		}
		if known == nil && (!isIdle || !wasIdle[item.ID]) { // one inspection tells whether an idle container is a member
			f.containers[item.ID] = &record{predatesSource: !f.hasListed && !isIdle}
		}
	}
	f.hasListed, f.backlog = true, slices.Sorted(maps.Keys(f.containers))
	f.continueSurvey()
}

func (f *follower) continueSurvey() {
	for len(f.backlog) > 0 && f.surveying < surveyConcurrency {
		id := f.backlog[0]
		f.backlog = f.backlog[1:]
		if f.inspections[id] == nil {
			f.surveying++
			f.inspect(id, &inspection{inSurvey: true})
		} else if f.unlisted[id] { // and its inspection hangs
			f.forget(id)
		}
	}
	if f.surveying == 0 {
		f.hasSurveyed, f.isDue = true, true
		f.resyncTimer.Reset(f.resync)
	}
}

func (f *follower) inspect(id string, in *inspection) {
	f.inspections[id] = in
	var imageName string
	if known := f.containers[id]; known != nil {
		imageName = known.imageName
	}
	overdue := time.AfterFunc(patience, func() {
		f.then(func() error {
			if f.inspections[id] == in {
				f.fail(id, errOverdue)
				f.stopWaiting(in)
			}
			return nil
		})
	})
	f.calls.Go(func() {
		d, err := f.describe(id, imageName)
		overdue.Stop()
		f.then(func() error {
			f.finish(id, in, d, err)
			return nil
		})
	})
}

func (f *follower) finish(id string, in *inspection, d description, err error) {
	delete(f.inspections, id)
	switch {
	case in.outdated: // the next one takes its place, in the survey too
		f.inspect(id, &inspection{inSurvey: in.inSurvey})
		return
	case errdefs.IsNotFound(err):
		f.forget(id)
	case err != nil:
		f.fail(id, err)
	default:
		f.update(id, d)
	}
	f.stopWaiting(in)
}

// stopWaiting publishes what an inspection has found: at once, or with the rest of its survey.
func (f *follower) stopWaiting(in *inspection) {
	if !in.inSurvey {
		f.isDue = true
		return
	}
	in.inSurvey = false
	f.surveying--
	f.continueSurvey()
}

// fail leaves a container as it was, unless a listing has shown it to be gone.
func (f *follower) fail(id string, err error) {
	switch known := f.containers[id]; {
	case f.unlisted[id]:
		f.forget(id)
	case known != nil:
		known.err = err
	default:
		f.containers[id] = &record{err: err, predatesSource: !f.hasListed}
	}
}
