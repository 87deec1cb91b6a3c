package fleet

import (
	"fmt"
	"reflect"

	"github.com/policy-registrar/registrar/internal/preview"
)

// Brake returns why a planned release needs --accept, or nil. It refuses what no watch could find harmful:
// a service that is moved or denied stays healthy. percent is brake.max_moved.
func (p Plan) Brake(percent int) error {
	denied := preview.Moves{Moved: p.Denied, Judged: max(p.Denied, p.Services+p.Ungoverned.Instances)}
	switch {
	case p.Moves.Exceeds(percent):
		return fmt.Errorf("across the fleet, the release would change %s. That is over brake.max_moved", p.Moves)
	case denied.Exceeds(percent):
		return fmt.Errorf("the release newly denies %d of %d services, which is over brake.max_moved", denied.Moved, denied.Judged)
	case p.unprobed > 0:
		return fmt.Errorf("the release changes the address or port of %d running services and none of their checks, "+
			"such as %s. No check would tell whether they answer there", p.unprobed, p.unprobedMove)
	}
	return nil
}

// isUnprobed reports whether hooks send a service's traffic elsewhere, and leave its probes to vouch for the old place.
func isUnprobed(d preview.Difference) bool {
	before, after := withoutLabels(*d.Running), withoutLabels(d.After.Service)
	hasProbe := failsWithin(before) > 0
	return hasProbe && before.Endpoint() != after.Endpoint() && reflect.DeepEqual(before.AllChecks(), after.AllChecks())
}
