package audit

import (
	"context"
	"strings"

	"github.com/policy-registrar/registrar/core"
)

// asSidecarOf judges a service nested in its parent, whose exemptions it shares,
// and keeps what is said of the sidecar. The catalog lists the two apart.
func asSidecarOf(parent core.Service, judge Judge) Judge {
	return func(ctx context.Context, req core.Request) core.Decision {
		req.Service = parent.WithSidecar(new(req.Service))
		d := judge(ctx, req)
		for _, list := range []*[]core.Message{&d.Denials, &d.Warnings, &d.DryRun, &d.Errors} {
			var own []core.Message
			for _, m := range *list {
				if text, ok := strings.CutPrefix(m.Message, "sidecar_service: "); ok {
					own = append(own, core.Message{Hook: m.Hook, Message: text})
				}
			}
			*list = own
		}
		var own []core.Change
		for _, change := range d.Changes {
			if path, ok := strings.CutPrefix(change.Path, "/connect/sidecar_service"); ok {
				change.Path = path
				own = append(own, change)
			}
		}
		d.Changes = own
		return d
	}
}
