package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// RemovedCheck was the last check of an instance. Its client may be about to send a replacement, as Nomad does to edit it.
type RemovedCheck struct {
	Check model.Check `json:"check"`
	At    time.Time   `json:"at"`
}

// KeptCheckID is under which a removed check returns if its replacement is refused. Its client would remove the old ID again.
func KeptCheckID(instanceID string) string { return "registrar-kept:" + instanceID }

// JustRemoved returns the last check of an instance if its client may still be replacing it. r may be nil.
func (r *Record) JustRemoved(instanceID string, now time.Time) (_ model.Check, found bool) {
	removed, found := r.removedChecksAt(now)[instanceID]
	return removed.Check, found
}

// removedChecksAt returns a copy of those whose grace has not ended. r may be nil.
func (r *Record) removedChecksAt(now time.Time) map[string]RemovedCheck {
	if r == nil {
		return nil
	}
	recent := maps.Clone(r.RemovedChecks)
	maps.DeleteFunc(recent, func(_ string, c RemovedCheck) bool { return now.Sub(c.At) > checkGrace })
	return recent
}

// removedChecksAfter is removedChecksAt once a check has been removed.
func (r *Record) removedChecksAfter(checkID string, now time.Time) map[string]RemovedCheck {
	for _, in := range r.Admitted.Instances() {
		if checks := in.Service.Checks; len(checks) == 1 && checks[0].ID == checkID {
			removed := map[string]RemovedCheck{}
			maps.Copy(removed, r.removedChecksAt(now))
			removed[in.Service.ID] = RemovedCheck{checks[0], now}
			return removed
		}
	}
	return r.removedChecksAt(now)
}

// CheckKept says that the agent has been given a removed check again. Like one that a hook adds, it is admitted and not submitted.
type CheckKept struct {
	InstanceID string
	Check      model.Check
}

func (e CheckKept) next(before *Record, _ time.Time) *Record {
	r := *before
	r.Admitted = e.AddTo(r.Admitted)
	return &r
}

// AddTo gives the check to a service, or to its sidecar.
func (e CheckKept) AddTo(s model.Service) model.Service {
	s = WithoutCheck(s, e.Check.ID)
	if s.ID != e.InstanceID {
		return s.WithSidecar(new(e.AddTo(*s.Sidecar())))
	}
	s.Checks = append(slices.Clip(s.Checks), e.Check)
	return s
}
