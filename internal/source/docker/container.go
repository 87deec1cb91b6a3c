package docker

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"

	"github.com/policy-registrar/registrar/core/model"
)

// minStopWait is how long a container stays out of rotation if it ignores its stop signal.
const minStopWait = 5 * time.Minute

// record is what is known of one container.
type record struct {
	description
	// err is why the last inspection failed. Without an ID, none has succeeded.
	err error
	// predatesSource is set if it was in the first listing, and so may have services from an earlier process.
	predatesSource bool
	// stoppingUntil is set by a stop signal, which no inspection shows.
	stoppingUntil time.Time
	// entries are from when it last ran; a stopped container has no ports or addresses.
	entries []model.Entry
}

func (r *record) name() string { return strings.TrimPrefix(r.Name, "/") }

// wasUp reports whether the container ran when it was last described. It is false for nil.
func (r *record) wasUp() bool { return r != nil && r.ID != "" && isUp(r.State) }

// update takes in a successful inspection.
func (s *Source) update(id string, d description) {
	if s.hasEnded(d.State) && !d.isMember() {
		s.forget(id)
		return
	}
	next := &record{description: d}
	if known := s.containers[id]; known != nil && known.ID != "" && known.State.StartedAt == d.State.StartedAt {
		next.stoppingUntil, next.entries = known.stoppingUntil, known.entries
	}
	s.containers[id] = next
}

func (s *Source) forget(id string) {
	delete(s.containers, id)
	for key := range s.execs.Range {
		if key.(execKey).container == id {
			s.execs.Delete(key)
		}
	}
}

// hasEnded reports whether a container in this state has no services.
func (s *Source) hasEnded(state *container.State) bool {
	return !isUp(state) && (!s.opts.KeepFailed || !hasFailed(state))
}

// takeEvent acts on what an event says by itself, so that a death counts even if the engine
// then cannot describe the container. It returns the container to inspect, if there is one.
func (s *Source) takeEvent(event events.Message) (id string, inspect bool) {
	if event.Type == events.NetworkEventType {
		id = event.Actor.Attributes["container"]
		return id, s.containers[id] != nil
	}
	id = event.Actor.ID
	known := s.containers[id]
	isDescribed := known != nil && known.ID != ""
	switch {
	case event.Action == events.ActionDestroy:
		s.forget(id)
		return id, false
	case isDescribed && known.startedAfter(event):
	case event.Action == events.ActionKill:
		if isDescribed && stops(known.Config, event.Actor.Attributes["signal"]) {
			known.stoppingUntil = time.Now().Add(max(minStopWait, time.Duration(*cmp.Or(known.Config.StopTimeout, new(0)))*time.Second))
		}
		return id, false
	case event.Action == events.ActionDie && !s.opts.KeepFailed && (!isDescribed || !known.isMember()):
		s.forget(id)
		return id, false
	case event.Action == events.ActionDie && isDescribed:
		ended, state := known.description, *known.State
		code, err := strconv.Atoi(event.Actor.Attributes["exitCode"])
		if err == nil {
			state.Running, state.ExitCode, ended.State = false, code, &state
			s.update(id, ended)
		}
	}
	return id, true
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

func isUp(state *container.State) bool { return state.Running && !state.Restarting }

// hasFailed leaves out exit codes with bit 128, which mean a signal, as registrator does.
func hasFailed(state *container.State) bool { return state.ExitCode != 0 && state.ExitCode&128 == 0 }
