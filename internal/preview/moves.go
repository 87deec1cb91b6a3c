package preview

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

const (
	// leastMoves is the number of services below which moving all of them is no mass move.
	leastMoves = 10
	// movesTime, and timePerService for each, bound how long hooks that hang hold up a reload.
	movesTime, timePerService = 10 * time.Second, 10 * time.Millisecond
)

// Moves counts the running services whose name, address or port other hooks would change.
// Its JSON is part of a stored format.
type Moves struct {
	Moved  int `json:"moved"`
	Judged int `json:"judged"`
	// NotJudged counts those for which the time ran out or a hook failed. Any of them may move later.
	NotJudged int `json:"not_judged,omitempty"`
	// Unread is set if the time ran out before the services were even known.
	Unread bool `json:"-"`
	// Example describes one of the moves.
	Example string `json:"example"`
	// Failure is the ID of the first service on which a hook failed, and the hook's error.
	Failure string `json:"failure,omitempty"`
}

// add counts a move, unless its description is empty.
func (m *Moves) add(move string) {
	if move == "" {
		return
	}
	m.Moved++
	if m.Example == "" || move < m.Example { // so that it does not depend on the order
		m.Example = move
	}
}

// addFailure keeps the first by ID, so that it does not depend on the order.
func (m *Moves) addFailure(d Difference) {
	if failure := fmt.Sprintf("%s: %s", d.ID, d.After.Errors[0]); m.Failure == "" || failure < m.Failure {
		m.Failure = failure
	}
}

// Explain puts a hook's failure, if there was one, in front of a refusal of the moves. It is the likelier cause.
func (m Moves) Explain(refusal error) error {
	if m.Failure == "" {
		return refusal
	}
	return fmt.Errorf("a hook fails on %s. Mend that first; until then %w", m.Failure, refusal)
}

// Exceeds reports whether the moves may be many, and more than a share of all.
func (m Moves) Exceeds(percent int) bool {
	most := m.Moved + m.NotJudged
	return m.Unread || most >= leastMoves && most*100 > (m.Judged+m.NotJudged)*percent
}

func (m Moves) String() string {
	if m.Unread {
		return "an unknown number of services, since the sources and Consul were not read in time; they are tried again once both are"
	}
	text := fmt.Sprintf("the name, address or port of %d of %d running services", m.Moved, m.Judged+m.NotJudged)
	if m.Moved > 0 {
		text += ", such as " + m.Example
	}
	if m.NotJudged > 0 {
		text += fmt.Sprintf(", and perhaps of %d that were not judged, since a hook failed or took too long", m.NotJudged)
	}
	return text
}

// CountMoves tries other hooks on the running services. It returns zero as soon as the moves cannot exceed percent.
func CountMoves(ctx context.Context, services []model.Submission, inForce, other model.Admitter, percent int) (m Moves) {
	services = slices.DeleteFunc(slices.Clone(services), func(s model.Submission) bool { return s.Running == nil })
	within := movesTime + time.Duration(len(services))*timePerService
	var staying atomic.Int64
	for _, d := range judgeAll(ctx, services, within, func(ctx context.Context, d *Difference) bool {
		if d.Entry == nil {
			d.Submission = guess(ctx, d.Submission, inForce)
		}
		d.After = judge(ctx, d.Submission, other)
		if admit.CauseOf(d.After) != admit.HookFailed && d.Move() == "" {
			staying.Add(1)
		}
		return Moves{Moved: len(services) - int(staying.Load()), Judged: len(services)}.Exceeds(percent)
	}) {
		switch {
		case !d.Judged:
			m.NotJudged++
		case admit.CauseOf(d.After) == admit.HookFailed:
			m.NotJudged++
			m.addFailure(d)
		default:
			m.Judged++
			m.add(d.Move())
		}
	}
	if !m.Exceeds(percent) {
		return Moves{}
	}
	return m
}

// Move describes how the hooks move a running service, or is empty. One that they refuse stays as it is,
// and so does one that is registered where they put it, as after an apply with them.
func (d Difference) Move() string {
	from, to := *d.Running, d.After.Service
	if d.Registered != nil && !isSamePlace(from, to) && isSamePlace(*d.Registered, to) {
		return ""
	}
	if isSamePlace(from, to) && from.Sidecar() != nil && to.Sidecar() != nil {
		from, to = *from.Sidecar(), *to.Sidecar()
	}
	if d.After.Verdict != model.Allow || isSamePlace(from, to) {
		return ""
	}
	return fmt.Sprintf("%s, from %s at %s to %s at %s",
		d.ID, fullName(from), from.Redacted().Endpoint(), fullName(to), to.Redacted().Endpoint())
}

// fullName is by what a service is discovered.
func fullName(s model.Service) model.ScopedID { return s.ScopedID().With(s.Name) }

func isSamePlace(a, b model.Service) bool {
	return fullName(a) == fullName(b) && a.Endpoint() == b.Endpoint()
}
