package admin

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/status"
)

// A summary is what a page's header and its tab's title say. A frame begins with that of its node,
// and a page about something else replaces it.
type summary struct {
	// Tone is toneGood, toneWarning or toneCritical.
	Tone  string
	Words string
}

// The tones are classes of the stylesheet.
const toneGood, toneWarning, toneCritical = "ok", "warning", "critical"

// summaryOfNode is a plain "ready" only if nothing is wrong with the process or any of its services.
func summaryOfNode(s status.Status) summary {
	var failing, inConflict, refused, critical int
	for i := range s.Services {
		switch service := &s.Services[i]; {
		case service.State == model.StateConflict:
			inConflict++
		case service.State.IsFailing():
			failing++
		case service.State.IsRefused():
			refused++
		case service.Condition == status.Condition(model.Critical):
			critical++
		}
	}
	var parts []string
	count := func(n int, words string) {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", words))
		}
	}
	if len(s.Unready) > 0 {
		parts = append(parts, "not ready")
	}
	count(failing, "failing")
	count(inConflict, "in conflict")
	count(refused, "refused")
	count(critical, "critical")
	if len(parts) > 0 {
		return summary{toneCritical, strings.Join(parts, ", ")}
	}
	for _, tally := range s.Tallies() {
		if tally.Condition != status.Condition(model.StateSynced) {
			count(tally.Services, string(tally.Condition))
		}
	}
	count(s.Outdated(), "outdated")
	if len(parts)+len(s.Problems())+len(s.Notices()) > 0 {
		return summary{toneWarning, "ready, " + cmp.Or(strings.Join(parts, ", "), "needs attention")}
	}
	return summary{toneGood, "ready"}
}
