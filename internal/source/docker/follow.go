package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core"
)

const (
	reconnectDelay     = time.Second
	inspectConcurrency = 4
	// minStopWait is how long a container stays out of rotation if it ignores its stop signal.
	minStopWait = 5 * time.Minute
)

// record is what is known of one container.
type record struct {
	container.InspectResponse
	// err is why the last inspection failed. Without an ID, none has succeeded.
	err error
	// stoppingUntil is set by a stop signal, which no inspection shows.
	stoppingUntil time.Time
	// entries are from when it last ran; a stopped container has no ports or addresses.
	entries []core.Entry
}

func (r *record) name() string { return strings.TrimPrefix(r.Name, "/") }

// Run implements core.Source. While the engine is away, snapshots are partial.
func (s *Source) Run(ctx context.Context, publish func(core.Snapshot)) error {
	defer func() { _ = s.engine.Load().Close() }()
	for {
		err := s.follow(ctx, publish)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		publish(core.Snapshot{Partial: true, Problems: []core.Problem{{
			Origin: s.engine.Load().DaemonHost(), Message: fmt.Sprintf("cannot follow the Docker engine; its services stay as they are: %s", err),
		}}})
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(reconnectDelay):
		}
	}
}

// follow subscribes before it lists, so that nothing falls between the two.
func (s *Source) follow(ctx context.Context, publish func(core.Snapshot)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := s.negotiate(ctx); err != nil {
		return err
	}
	stream := s.engine.Load().Events(ctx, client.EventsListOptions{Filters: client.Filters{}.
		Add("type", "container", "network").
		Add("event", "start", "die", "kill", "pause", "unpause", "rename", "destroy", "health_status", "connect", "disconnect")})
	resync := time.NewTimer(0)
	defer resync.Stop()
	for listed := false; ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-stream.Err:
			return fmt.Errorf("its event stream ended: %w", err)
		case <-resync.C:
			if err := s.list(ctx); err != nil {
				return err
			}
			listed = true
			resync.Reset(s.resync)
		case event := <-stream.Messages:
			s.inspect(ctx, s.affected(event, stream.Messages))
		}
		if listed {
			publish(s.snapshot())
		}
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

// affected takes in an event and all that wait behind it, and returns the containers to inspect.
func (s *Source) affected(event events.Message, waiting <-chan events.Message) []string {
	ids := map[string]bool{}
	for {
		known := s.containers[event.Actor.ID]
		switch {
		case event.Type == events.NetworkEventType:
			if id := event.Actor.Attributes["container"]; s.containers[id] != nil {
				ids[id] = true
			}
		case event.Action != events.ActionKill:
			ids[event.Actor.ID] = true
		case known != nil && known.ID != "" && stops(known.Config, event.Actor.Attributes["signal"]) && !known.startedAfter(event):
			known.stoppingUntil = time.Now().Add(max(minStopWait, time.Duration(*cmp.Or(known.Config.StopTimeout, new(0)))*time.Second))
		}
		select {
		case event = <-waiting:
		default:
			return slices.Sorted(maps.Keys(ids))
		}
	}
}

// startedAfter reports whether an event is about an earlier run of the container.
func (r *record) startedAfter(event events.Message) bool {
	started, err := time.Parse(time.RFC3339Nano, r.State.StartedAt)
	return err == nil && started.UnixNano() > event.TimeNano
}

var signalNumbers = map[string]string{"HUP": "1", "INT": "2", "QUIT": "3", "KILL": "9", "USR1": "10", "USR2": "12", "TERM": "15", "WINCH": "28", "PWR": "30"}

// stops reports whether a signal, by its number, asks a container to stop rather than, say, to reload.
func stops(config *container.Config, signal string) bool {
	name := strings.TrimPrefix(strings.ToUpper(cmp.Or(config.StopSignal, "TERM")), "SIG")
	if offset, err := strconv.Atoi(strings.TrimPrefix(name, "RTMIN+")); err == nil && strings.HasPrefix(name, "RTMIN+") {
		name = strconv.Itoa(34 + offset)
	}
	return signal == signalNumbers["KILL"] || signal == cmp.Or(signalNumbers[name], name)
}

func (s *Source) list(ctx context.Context) error {
	listCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	listed, err := s.engine.Load().ContainerList(listCtx, client.ContainerListOptions{All: s.opts.KeepFailed})
	if err != nil {
		return err
	}
	// Those that are no longer listed are inspected too, and so found to have ended.
	ids := slices.Collect(maps.Keys(s.containers))
	for _, item := range listed.Items {
		ids = append(ids, item.ID)
	}
	slices.Sort(ids)
	s.inspect(ctx, slices.Compact(ids))
	return nil
}

func (s *Source) inspect(ctx context.Context, ids []string) {
	results := make([]record, len(ids))
	var group errgroup.Group
	group.SetLimit(inspectConcurrency)
	for i, id := range ids {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			result, err := s.engine.Load().ContainerInspect(ctx, id, client.ContainerInspectOptions{})
			c := result.Container
			if err == nil && (c.State == nil || c.Config == nil || c.HostConfig == nil || c.NetworkSettings == nil) {
				err = errors.New("the engine described it only in part")
			}
			results[i] = record{InspectResponse: c, err: err}
			return nil
		})
	}
	_ = group.Wait()

	for i, id := range ids {
		next, known := &results[i], cmp.Or(s.containers[id], &record{})
		switch {
		case errdefs.IsNotFound(next.err), next.err == nil && !isUp(next.State) && (!s.opts.KeepFailed || !hasFailed(next.State)):
			delete(s.containers, id)
			s.forgetCommands(id)
		case next.err != nil:
			known.err, s.containers[id] = next.err, known
		default:
			if known.ID != "" && known.State.StartedAt == next.State.StartedAt {
				next.stoppingUntil, next.entries = known.stoppingUntil, known.entries
			}
			s.containers[id] = next
		}
	}
}

func isUp(state *container.State) bool { return state.Running && !state.Restarting }

// hasFailed leaves out exit codes with bit 128, which mean a signal, as registrator does.
func hasFailed(state *container.State) bool { return state.ExitCode != 0 && state.ExitCode&128 == 0 }
