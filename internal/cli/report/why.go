package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/status"
)

// maxGroupsShown is for each condition of a service.
const maxGroupsShown = 5

// WhyExit is the exit status of `registrar why`.
func WhyExit(answer datacenter.Answer) int {
	failed, isUnwell := len(answer.Services) == 0, false
	for _, service := range answer.Services {
		failed = failed || service.Counts.Failing > 0
		isUnwell = isUnwell || service.Condition != datacenter.Healthy
	}
	return Exit(failed, isUnwell)
}

// Why shows the conclusion, then the instances that say the same together, and then what could not be seen.
func (p *Printer) Why(answer datacenter.Answer, now time.Time) {
	p.Line(Bold, "%s: %s", answer.Name, answer.Summary)
	for _, service := range answer.Services {
		if service.Name != answer.Name || len(answer.Services) > 1 {
			p.Line(Plain, "as the service %s:", service.Name)
		}
		shown, omitted := map[datacenter.Condition]int{}, 0
		for _, group := range service.Alike() {
			condition := group[0].Condition
			if shown[condition] == maxGroupsShown {
				omitted += len(group)
				continue
			}
			shown[condition]++
			p.alike(group, now)
		}
		if omitted > 0 {
			p.Line(Faint, "and %d more with other reasons; --format json has all", omitted)
		}
	}
	if len(answer.Near) > 0 {
		p.Line(Plain, "near names: %s", strings.Join(answer.Near, ", "))
	}
	Each(p, Faint, "not seen: ", answer.Unseen)
}

// alike words a group by its first instance.
func (p *Printer) alike(group []*datacenter.Instance, now time.Time) {
	first, style := group[0], Red
	switch first.Condition {
	case datacenter.Healthy:
		style = Green
	case datacenter.InMaintenance, datacenter.Warning, datacenter.Outdated:
		style = Yellow
	default:
	}
	var nodes []string
	for i, instance := range group {
		if i == 0 || instance.Node != group[i-1].Node {
			nodes = append(nodes, instance.Node)
		}
	}
	which := first.ID
	if len(group) > 1 {
		which = fmt.Sprintf("%d instances, such as %s", len(group), first.ID)
	}
	if first.Refusal != nil && !first.Refusal.Since.IsZero() {
		which += ", for " + status.Age(first.Refusal.Since, now)
	}
	p.Line(style, "%s on %s: %s", first.Condition, fleet.Few(nodes), which)
	Each(p, Plain, "  ", first.Reasons())
	if first.Registration != nil && first.Stale == nil {
		for _, check := range first.Registration.Failing {
			if check.Output != "" {
				p.Line(Faint, "  %s: %s", check.Name, check.Output)
			}
		}
	}
}
