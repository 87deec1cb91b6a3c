package audit

import (
	"cmp"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

var toleranceNotes = map[model.KnownFrom]string{
	model.FromBaseline:  " (tolerated: the baseline knows it)",
	model.FromPrecedent: " (tolerated only because it runs: the baseline lacks it)",
}

// counted adds which violation a statement reports, if any. For one that the mode ratchet has tolerated, the message
// says whether the baseline alone would do that, by its entry or because it has the name as unseen.
func (s Statement) counted(c model.Counted) Statement {
	if c.As == "" {
		return s
	}
	s.countsAs = c.As
	if c.InBaseline {
		s.knownFrom = model.FromBaseline
	}
	if violation, isTolerated := strings.CutSuffix(s.message, hooks.ToleratedNote); isTolerated {
		s.knownFrom = cmp.Or(s.knownFrom, model.FromPrecedent)
		s.message = violation + toleranceNotes[s.knownFrom]
	}
	return s
}
