package audit

import (
	"context"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

var toleranceNotes = map[model.KnownFrom]string{
	model.FromBaseline:  " (tolerated: the baseline knows it)",
	model.FromPrecedent: " (tolerated only because it runs: the baseline lacks it)",
}

// explainTolerance returns the answer in a decision. For each violation that the mode ratchet has tolerated, it says
// whether the baseline alone would do that, by its entry or because it has the name as unseen.
func (t trial) explainTolerance(ctx context.Context, guesses []model.Check, d model.Decision) answer {
	has := func(from ...model.KnownFrom) bool {
		return slices.ContainsFunc(d.Violations, func(v model.Violation) bool { return slices.Contains(from, v.KnownFrom) })
	}
	said := answerOf(t.submitted.service.Name, t.submitted.own(d))
	var byBaseline answer
	switch hasBaseline := has(model.FromBaseline, model.FromUnseen); {
	case !hasBaseline && !has(model.FromPrecedent):
		return said
	case !has(model.FromPrecedent):
		byBaseline = said
	case hasBaseline: // a warning does not say which violation it was, so ask again as if the instance did not run
		t.registered = nil
		_, alone := t.judge(ctx, guesses)
		byBaseline = answerOf(t.submitted.service.Name, t.submitted.own(alone))
	}
	explained := make(answer, len(said))
	for s, basis := range said {
		if violation, isTolerated := strings.CutSuffix(s.message, hooks.ToleratedNote); isTolerated {
			from := model.FromPrecedent
			if byBaseline.has(s) {
				from = model.FromBaseline
			}
			s.message, s.knownFrom = violation+toleranceNotes[from], from
		}
		explained[s] = basis
	}
	return explained
}
