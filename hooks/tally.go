package hooks

import (
	"context"

	"github.com/policy-registrar/registrar/core/model"
)

// tally says how the violations in one answer of a hook count, by the hook's own words.
type tally struct {
	// warnings are what the mode [Ratchet] makes of the violations that it tolerates.
	denials, warnings map[string]model.Counted
	rejections        map[Rejection]model.Counted
}

// count returns an empty tally unless the request counts violations.
func (w *wording) count(ctx context.Context, v Validation) tally {
	if !w.admission.request.CountsViolations || len(v.Deny)+len(v.RejectChecks) == 0 {
		return tally{}
	}
	t := tally{denials: map[string]model.Counted{}, warnings: map[string]model.Counted{}, rejections: map[Rejection]model.Counted{}}
	for _, text := range v.Deny {
		counted := w.counted(ctx, w.ofDenial(ctx, text))
		counted.InBaseline = counted.InBaseline && !v.Firm[text]
		t.denials[text], t.warnings[text+ToleratedNote] = counted, counted
	}
	for _, r := range v.RejectChecks {
		counted := w.counted(ctx, w.ofRejection(ctx, r))
		t.rejections[r], t.warnings[r.asWarning()+ToleratedNote] = counted, counted
	}
	return t
}

func (w *wording) counted(ctx context.Context, v violation) model.Counted {
	return model.Counted{As: keyOf(v.Violation).message, InBaseline: w.admission.knownFromBaseline(ctx, w.hook, v) != ""}
}
