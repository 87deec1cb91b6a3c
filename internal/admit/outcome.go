package admit

import (
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// Cause says why a submission is not written.
type Cause int

// The causes. With None, it is written.
const (
	None Cause = iota
	// Denied: a hook said no.
	Denied
	// Invalid: Consul would refuse or mishandle it. Judging it again changes nothing.
	Invalid
	// HookFailed: a hook gave no answer, perhaps for want of time.
	HookFailed
	// LastCheck: hooks would leave a checked service unchecked, and so always healthy.
	LastCheck
)

// CauseOf returns what a decision alone has against a write.
func CauseOf(d model.Decision) Cause {
	switch {
	case d.Verdict == model.Allow:
		return None
	case d.Verdict == model.Deny:
		return Denied
	case len(d.Errors) > 0 && d.Errors[0].Hook != "":
		return HookFailed
	}
	return Invalid
}

// Registered is what stands under a submission's ID, and belongs to its submitter.
type Registered struct {
	Service model.Service
	// Checked and SidecarChecked say whether a check of the submitter's guards each instance.
	Checked, SidecarChecked bool
}

// Outcome is what a door must do with a submission.
type Outcome struct {
	Cause Cause
	// Retained is set if it is not written, and an earlier version stays registered.
	Retained bool
	// Reason is for people. It starts with ADDRESS MOVED if traffic goes to an old address.
	Reason string
}

// State returns the state of a service that is not written.
func (o Outcome) State() model.State {
	switch {
	case o.Retained:
		return model.StateRetained
	case o.Cause == Denied:
		return model.StateDenied
	}
	return model.StateFailing
}

// Decide never removes: a service that is no longer allowed stays as it is. registered may be nil.
func Decide(submitted model.Service, d model.Decision, registered *Registered) Outcome {
	o := Outcome{Cause: CauseOf(d), Reason: d.Reason()}
	if registered == nil {
		return o
	}
	if o.Cause == None {
		o.Reason = lastCheckLost(submitted, d, *registered)
		if o.Reason == "" {
			return o
		}
		o.Cause = LastCheck
	}
	o.Retained = true
	o.Reason = AddressMoved(d, registered) + o.Reason
	return o
}

// AddressMoved returns the start of the reason for a retained service whose traffic
// goes to an old address, and otherwise "". registered may be nil.
func AddressMoved(d model.Decision, registered *Registered) string {
	if registered == nil || registered.Service.Endpoint() == d.Service.Endpoint() {
		return ""
	}
	return fmt.Sprintf("ADDRESS MOVED: traffic still goes to %s, not %s: ", registered.Service.Redacted().Endpoint(), d.Service.Redacted().Endpoint())
}

// LabelsStand returns the end of the reason for a retained service that a probe covers, and otherwise "".
func LabelsStand(d *model.Decision) string {
	if d == nil || !d.IsCovered {
		return ""
	}
	return "; while it is retained, its tags, meta and weights do not follow its probes"
}

// lastCheckLost says why, if hooks take the last check from the service or from its sidecar.
// A check that one hook added and another rejected counts as taken.
func lastCheckLost(submitted model.Service, d model.Decision, registered Registered) string {
	var ofService, ofSidecar []model.RejectedCheck
	for _, r := range d.RejectedChecks {
		if sidecar := submitted.Sidecar(); r.Sidecar || sidecar != nil && slices.ContainsFunc(sidecar.Checks, func(c model.Check) bool { return c.ID == r.ID }) {
			ofSidecar = append(ofSidecar, r)
		} else {
			ofService = append(ofService, r)
		}
	}
	if registered.Checked && len(d.Service.Checks) == 0 && len(submitted.Checks)+len(ofService) > 0 {
		return lastCheckReason(ofService)
	}
	before, after := submitted.Sidecar(), d.Service.Sidecar()
	if registered.SidecarChecked && before != nil && after != nil && len(after.Checks) == 0 && len(before.Checks)+len(ofSidecar) > 0 {
		return lastCheckReason(ofSidecar)
	}
	return ""
}

func lastCheckReason(rejected []model.RejectedCheck) string {
	if len(rejected) == 0 {
		return "it would lose its last check to a hook"
	}
	return fmt.Sprintf("it would lose its last check: %s: %s", rejected[0].Hook, rejected[0].Reason)
}
