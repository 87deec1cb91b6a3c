package preview

import (
	"context"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// Anywhere judges a service on a node that knows nothing of it, so that only a baseline tolerates its violations.
// One that replaces a registered version is also judged with a new ID, where it replaces none, and the worse counts.
func Anywhere(hooks model.Admitter) model.Admitter {
	hooks = admit.Elsewhere(hooks)
	return admit.Func(func(ctx context.Context, req model.Request) model.Decision {
		d := hooks.Admit(ctx, req)
		if req.Previous == nil {
			return d
		}
		req.Previous, req.PreviousAtSidecar = nil, nil
		other := hooks.Admit(ctx, req)
		if d.Verdict == model.Allow && other.Verdict != model.Allow {
			d, other = other, d
		}
		d.Violations = slices.Concat(d.Violations, other.Violations)
		return d
	})
}
