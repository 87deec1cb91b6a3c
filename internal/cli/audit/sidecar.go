package audit

import (
	"context"
	"slices"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/admit"
)

// asSidecarOf judges a service nested in its parent, whose exemptions it shares,
// and keeps what is said of the sidecar. The catalog lists the two apart.
func asSidecarOf(parent core.Service, admitter core.Admitter) admit.Func {
	return func(ctx context.Context, req core.Request) core.Decision {
		req.Service = parent.WithSidecar(new(req.Service))
		d := admitter.Admit(ctx, req)
		for _, list := range []*[]core.Message{&d.Denials, &d.Warnings, &d.DryRun, &d.Errors} {
			*list = slices.DeleteFunc(*list, func(m core.Message) bool { return !m.Sidecar })
		}
		d.Changes = slices.DeleteFunc(d.Changes, func(c core.Change) bool { return !c.Sidecar })
		d.RejectedChecks = slices.DeleteFunc(d.RejectedChecks, func(r core.RejectedCheck) bool { return !r.Sidecar })
		d.Service = *d.Service.Sidecar()
		return d
	}
}
