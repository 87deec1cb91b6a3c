package nomad

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// placement is one guess at what Nomad decides when it places a job.
type placement struct {
	// value stands for every variable that is not known. If it is empty, they stay as they are written.
	value string
	// omits leaves out the tags and the meta that hold such a variable.
	omits   bool
	address string
	port    int
}

var (
	// unplaced is the service that is shown.
	unplaced = placement{port: 20000}
	// samplePlacements differ in every way, so that a rule which depends on one of them is seen to.
	samplePlacements = []placement{
		{value: "0", address: "10.0.0.1", port: 25000},
		{value: "a", address: "192.168.0.1", port: 32000},
		{value: "a", address: "172.16.0.1", port: 20000, omits: true},
	}
)

// placed is a service under one placement.
type placed struct {
	placement
	service model.Service
	// live is nil unless the service is a canary.
	live *model.Service
}

// words undoes what the placement has changed in a message about a check's target.
func (p placed) words(message string) string {
	message = strings.ReplaceAll(message, p.address+":", "localhost:")
	return strings.ReplaceAll(message, ":"+strconv.Itoa(p.port), ":"+strconv.Itoa(unplaced.port))
}

const dependsOnPlacement = " (not held against it, since that depends on its placement)"

// Admitter judges the job's services with hooks. A denial or a rejected check stands only if the
// same hook gives it in the same words under every sample placement. Otherwise it is a warning.
func (j Job) Admitter(hooks model.Admitter) model.Admitter {
	return admit.Func(func(ctx context.Context, req model.Request) model.Decision {
		d := admitBeside(ctx, hooks, req, j.live[req.Service.ID])
		if d.Verdict == model.Allow && len(d.RejectedChecks) == 0 {
			return d
		}
		for _, p := range j.placed[req.Service.ID] {
			req.Service = p.service.WithScope(req.Environment.Namespace, req.Environment.Partition)
			switch other := admitBeside(ctx, hooks, req, p.live); {
			case other.Verdict == model.Error: // which shows nothing either way
			case d.Verdict == model.Error: // a hook could not take a variable as it is written
				d = p.reworded(other)
			default:
				d = keepCommon(d, p.reworded(other))
			}
		}
		return d
	})
}

// admitBeside shows hooks what they make of the live form of a canary. live is nil for any other service.
func admitBeside(ctx context.Context, hooks model.Admitter, req model.Request, live *model.Service) model.Decision {
	if live != nil {
		ofLive := req
		ofLive.Service = live.WithScope(req.Environment.Namespace, req.Environment.Partition)
		req.Live = new(hooks.Admit(ctx, ofLive).Service)
	}
	return hooks.Admit(ctx, req)
}

func (p placed) reworded(d model.Decision) model.Decision {
	for i := range d.Denials {
		d.Denials[i].Message = p.words(d.Denials[i].Message)
	}
	for i := range d.RejectedChecks {
		d.RejectedChecks[i].Reason = p.words(d.RejectedChecks[i].Reason)
	}
	return d
}

func keepCommon(d, other model.Decision) model.Decision {
	denials, rejected := d.Denials, d.RejectedChecks
	d.Denials, d.RejectedChecks = []model.Message{}, []model.RejectedCheck{}
	for _, m := range denials {
		if slices.Contains(other.Denials, m) {
			d.Denials = append(d.Denials, m)
		} else {
			d.Warnings = append(d.Warnings, model.Message{Hook: m.Hook, Message: m.Message + dependsOnPlacement})
		}
	}
	for _, r := range rejected {
		if slices.Contains(other.RejectedChecks, r) {
			d.RejectedChecks = append(d.RejectedChecks, r)
		} else {
			d.Warnings = append(d.Warnings, model.Message{Hook: r.Hook, Message: "check " + strconv.Quote(r.ID) + ": " + r.Reason + dependsOnPlacement})
		}
	}
	if len(d.Denials) == 0 {
		d.Verdict = model.Allow
	}
	return d
}
