package fleet

import (
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// An instance is tried once it is registered with a release's changes, under its own ID or under a new one.
// Its removal alone proves nothing.

func isUntried(w Watched) bool { return w.Untried != "" }

func isQueued(w Watched) bool { return w.Queued }

func awaitsClient(w Watched) bool { return !w.AwaitsLabels }

// written is what a member has registered, at one moment.
type written struct {
	// queued has the [reachOf] each version, and whether the member itself is about to replace it.
	queued    map[string]bool
	instances map[model.Key]model.Submission
	// newcomers are the IDs of the up-to-date instances that are not watched, by their node and their service's name.
	newcomers map[model.Key][]string
}

func writtenOf(submissions []model.Submission, watched []Watched) written {
	isWatched := map[model.Key]bool{}
	for _, w := range watched {
		isWatched[w.key()] = true
	}
	now := written{queued: map[string]bool{}, instances: map[model.Key]model.Submission{}, newcomers: map[model.Key][]string{}}
	for _, s := range submissions {
		if s.Written == nil {
			continue
		}
		now.queued[reachOf(s.Node, *s.Written)] = s.State == model.StatePending && s.Source != model.GatewaySource
		for _, in := range s.Written.Instances() {
			key := model.NewKey(s.Node, s.Written.ScopedID().Namespace, in.Service.ID)
			now.instances[key] = s
			if !isWatched[key] && s.State == model.StateSynced {
				service := key.With(in.Service.Name)
				now.newcomers[service] = append(now.newcomers[service], in.Service.ID)
			}
		}
	}
	return now
}

// update returns what has become of an untried instance. A newcomer takes the place of one instance only.
func (now written) update(w Watched) Watched {
	submission, isRegistered := now.instances[w.key()]
	if w.AwaitsLabels {
		return w.withLabelsAs(submission)
	}
	willBeWritten, isOld := now.queued[w.Untried]
	w.Queued, w.Gone = willBeWritten, false
	switch service := w.key().With(w.Service); {
	case isOld:
	case isRegistered:
		w.Untried = ""
	case len(now.newcomers[service]) > 0:
		w.Untried, w.Replaces, w.ID = "", w.ID, now.newcomers[service][0]
		now.newcomers[service] = now.newcomers[service][1:]
	default:
		w.Gone = true
	}
	return w
}

// hasItsLabels reports whether a member has nothing left to write. An outdated service waits for its client.
func hasItsLabels(s model.Submission) bool {
	return s.Written != nil && (s.State == model.StateSynced || s.Outdated) && !s.OwesLabels
}

// withLabelsAs is update for an instance that awaits labels. One that has gone, or is refused, will get none.
func (w Watched) withLabelsAs(s model.Submission) Watched {
	d := s.Decision
	isGone := s.Written == nil
	isJudged := d != nil && d.Hooks != w.Untried
	isWritten := isJudged && hasItsLabels(s) && !d.Probing.AwaitsResults()
	w.Queued = !isJudged || d.Probing.AwaitsResults() || s.State == model.StatePending && !s.Outdated
	if isGone || isWritten || isJudged && d.Verdict != model.Allow {
		w.Untried, w.AwaitsLabels, w.Queued = "", false, false
	}
	return w
}

// noteTried brings the untried instances up to date, and reports whether any has changed.
func (e *Effects) noteTried(submissions []model.Submission) (isChanged bool) {
	now := writtenOf(submissions, e.watched())
	for _, list := range [][]Watched{e.Healthy, e.OtherWatched} {
		for i, w := range list {
			if isUntried(w) {
				list[i] = now.update(w)
				isChanged = isChanged || list[i] != w
				d := now.instances[w.key()].Decision
				if w.AwaitsLabels && !list[i].AwaitsLabels && d != nil && d.Service.ID == w.ID && isRefusedByResult(*d) {
					e.noteRefusal(w, *d)
				}
			}
		}
	}
	return isChanged
}

// withoutExcused drops the instances that have gone from a service of which others are tried, perhaps on another node.
func withoutExcused(untried, tried []Watched) []Watched {
	isTried := map[model.Key]bool{}
	for _, w := range tried {
		isTried[w.serviceKey()] = true
	}
	return slices.DeleteFunc(untried, func(w Watched) bool { return w.Gone && isTried[w.serviceKey()] })
}
