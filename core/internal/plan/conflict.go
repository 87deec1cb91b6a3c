package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// conflict returns a state if an ID that d needs belongs to someone else.
func (p *planner) conflict(d *Desired) (model.State, string) {
	if state, reason := p.nodeConflict(d); state != "" {
		return state, reason
	}
	for _, t := range d.Judgement.Targets {
		if state, reason := p.serviceConflict(d, t); state != "" {
			return state, reason
		}
		for _, c := range t.Service.Checks {
			// Consul would silently move the check, and leave its first service unchecked.
			if user, taken := p.checkUser(d, t, c.ID); taken && !p.givesUpCheck(user.Record, d, c.ID) {
				return model.StateConflict, fmt.Sprintf("check id %q belongs to %s", c.ID, user.Name)
			}
		}
	}
	return "", ""
}

func (p *planner) serviceConflict(d *Desired, t Target) (model.State, string) {
	record := p.recordOf(t)
	view := record.In(d.Registry())
	have := view.Observed.spelt(t.Service.ID)
	belongsTo := func(format string, args ...any) (model.State, string) {
		return model.StateConflict, fmt.Sprintf("id %q belongs to ", have.Service.ID) + fmt.Sprintf(format, args...)
	}
	switch {
	case have == nil && view.Unread != nil:
		return model.StateFailing, fmt.Sprintf("cannot tell who holds id %q: %s", t.Service.ID, view.Unread)
	case have == nil, have.Marks.Owner == "" && p.Adopt:
		return "", ""
	case have.Marks.Owner == "":
		return belongsTo("a service that registrar did not register (--adopt takes it over)")
	case have.Marks.Source == model.GatewaySource:
		return belongsTo("a client of the gateway")
	case !p.Owns(have):
		return belongsTo("owner %q", have.Marks.Owner)
	case t.Parent != "" && have.Parent == "" && len(record.Desired) > 0:
		return belongsTo("the service declared at %s", record.Desired[0].Entry.Place())
	case t.Parent == "" && have.Parent != "" && len(record.AsSidecar) > 0:
		return belongsTo("a sidecar")
	}

	// A service passes from one of our sources to another once the first has given it up.
	previous := p.Source(have.Marks.Source)
	if previous == nil || previous == d.Source {
		return "", ""
	}
	switch due := previous.withdrawsAt(record); {
	case previous.isSureOf(record.Key) && !due.After(p.Now):
		return "", ""
	case !previous.Complete && !previous.Reported.IsZero():
		return belongsTo("source %q, which has failed and may still declare it", previous.Name)
	default:
		p.wakeAt(due)
		return model.StatePending, fmt.Sprintf("waiting for source %q to give it up", previous.Name)
	}
}

// checkUser returns what has a check ID that t needs, unless that is t itself.
func (p *planner) checkUser(d *Desired, t Target, checkID string) (CheckUser, bool) {
	user, taken := p.Taken[CheckKey{d.Registry(), p.Record.Key.With(checkID)}]
	return user, taken && user.Record != p.recordOf(t)
}

// givesUpCheck reports whether another service of d's source no longer wants a check that
// it has, and stays checked without it. Otherwise two services could never swap checks.
func (p *planner) givesUpCheck(other *Record, d *Desired, checkID string) bool {
	if other == nil || len(other.Desired) != 1 || other.Desired[0].Source != d.Source || other.Desired[0].Judgement == nil || !d.Source.Complete {
		return false
	}
	have, wants := other.In(d.Registry()).Observed, other.Desired[0].Judgement.Decision
	state, _ := have.Check(checkID)
	return p.Owns(have) && isOwnCheck(state) && wants.Verdict == model.Allow && len(wants.Service.Checks) > 0 &&
		!slices.ContainsFunc(wants.Service.AllChecks(), func(c model.Check) bool { return strings.EqualFold(c.ID, checkID) })
}

func (p *planner) recordOf(t Target) *Record {
	if t.Parent != "" {
		return p.Sidecar
	}
	return p.Record
}
