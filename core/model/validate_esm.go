package model

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// esmNodeCheck is the ID of consul-esm's own check of a node.
const esmNodeCheck = "externalNodeHealth"

// forESM finds what consul-esm would ignore in a check, so that its status would mean something else than the check says.
func (f faults) forESM(node Node, c Check) {
	const remedy = `take it out, or let registrar run the checks`
	ignored := map[string]bool{
		"body": c.Body != "", "disable_redirects": c.DisableRedirects, "tcp_use_tls": c.TCPUseTLS,
		"success_before_passing":   c.SuccessBeforePassing > 1,
		"failures_before_warning":  c.FailuresBeforeWarning > 0,
		"failures_before_critical": c.FailuresBeforeCritical > 1,
	}
	for _, name := range slices.Sorted(maps.Keys(ignored)) {
		if ignored[name] {
			f.add("consul-esm ignores %s; %s", name, remedy)
		}
	}
	if reapAfter, _ := time.ParseDuration(c.DeregisterCriticalServiceAfter); reapAfter > 0 {
		f.add("under deregister_critical_service_after, consul-esm would remove the service and registrar would put it back; take it out")
	}
	if c.Type == CheckAlias {
		f.add("consul-esm cannot run an alias check; %s", remedy)
	}
	if c.ID == esmNodeCheck || strings.HasPrefix(c.ID, node.Name+"/") {
		f.add(`consul-esm never updates a check whose id is %s, or starts with its node's name and a "/"`, esmNodeCheck)
	}
}
