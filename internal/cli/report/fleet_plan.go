package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// These keep a plan of any size on a screen or two. JSON has everything.
const maxGroupsOfHook, maxLinesOfGroup, maxAdditions = 8, 6, 12

// FleetPlan is the result of `registrar fleet plan`. Its JSON is a contract.
type FleetPlan struct{ fleet.Plan }

// ExitStatus is 0 only if it is certain that nothing is newly denied.
func (plan FleetPlan) ExitStatus(skipSilent bool) int {
	return Exit(plan.Fails() || len(plan.Silent)+len(plan.Unable) > 0 && !skipSilent, plan.Denied > 0 || !plan.IsCertain())
}

// Print shows the plan to people.
func (plan FleetPlan) Print(p *Printer) {
	p.Line(Bold, "release %s, in place of %s", fleet.Short(plan.Release), fleet.Short(plan.InForce))
	plan.printProbes(p)
	p.groupedFindings(plan.Findings)
	if u := plan.Ungoverned; len(u.Findings) > 0 {
		if !plan.CatalogOnly {
			p.Line(Plain, "")
			p.Line(Bold, "among %s that no member governs, as the catalog lists them:", Count(u.Instances, "instance"))
		}
		p.groupedFindings(u.Findings)
	}
	if !plan.Baseline.IsEmpty() {
		p.Line(Plain, "")
		p.Line(Bold, "`fleet apply` would first add these to the release's baseline, so that ratchet tolerates them:")
		p.Additions(plan.Baseline)
	}
	p.Line(Plain, "")
	plan.printGaps(p)
	p.Line(Bold, "%s: %s", plan.scope(), plan.counts())
}

func (plan FleetPlan) printProbes(p *Printer) {
	Each(p, Green, "adds the probe ", plan.Probes.Added)
	Each(p, Yellow, "changes the probe ", plan.Probes.Changed)
	Each(p, Red, "drops the probe ", plan.Probes.Dropped)
	if refusing := plan.Probes.CommandsRefusedOn; len(refusing) > 0 {
		p.Line(Yellow, "a probe's command would not run on %d of %s, for want of enable_script_checks: %s",
			len(refusing), Count(plan.Members, "member"), fleet.Few(refusing))
	}
}

// Additions lists the first of the entries that a baseline gets.
func (p *Printer) Additions(a fleet.Additions) {
	for _, v := range a.Violations[:min(len(a.Violations), maxAdditions)] {
		p.Line(Green, "  + %s: %s: %s", v.ServiceName, v.Hook, v.Message)
	}
	if more := len(a.Violations) - maxAdditions; more > 0 {
		p.Line(Faint, "  and %s; --format json has all", Count(more, "more violation"))
	}
	if len(a.Unseen) > 0 {
		p.Line(Green, "  + unseen, since what they submit is not known: %s", fleet.Few(text.OfEach(a.Unseen)))
	}
}

// printGaps says what the plan has not judged.
func (plan FleetPlan) printGaps(p *Printer) {
	if plan.CatalogOnly {
		p.Line(Plain, "no member was asked, so rewrites and the members' own hooks are left out; "+
			"that needs a publisher's token, and --signing-key in a fleet with a key")
	}
	if plan.Omitted > 0 {
		p.Line(Yellow, "%s did not fit the members' reports (limits.report_size)", Count(plan.Omitted, "more finding"))
	}
	Each(p, Yellow, "not foreseen: ", plan.Gaps)
	if plan.Ungoverned.Error != "" {
		p.Line(Red, "error: the catalog is not read in full: %s", plan.Ungoverned.Error)
	}
	for _, e := range plan.Errors[:min(len(plan.Errors), maxGroupsOfHook)] {
		lines := strings.Split(e.Message, "\n")
		p.Line(Red, "error on %s: %s", fleet.Few(e.Members), lines[0])
		Each(p, Red, "  ", lines[1:])
	}
	if more := len(plan.Errors) - maxGroupsOfHook; more > 0 {
		p.Line(Red, "and %s; --format json has all", Count(more, "more error"))
	}
	for _, e := range plan.Unable[:min(len(plan.Unable), maxGroupsOfHook)] {
		p.Line(Yellow, "%s can take no release just now: %s", fleet.Few(e.Members), e.Message)
	}
	if len(plan.Silent) > 0 {
		p.Line(Yellow, "no answer from %s", fleet.Few(plan.Silent))
	}
	if plan.NotJudged > 0 {
		p.Line(Red, "%s not judged in time", Count(plan.NotJudged, "service"))
	}
}

// scope says what was judged.
func (plan FleetPlan) scope() string {
	listed := Count(plan.Ungoverned.Instances, "instance") + " from the catalog"
	if plan.CatalogOnly {
		return listed
	}
	judged := plan.Members - len(plan.Silent)
	for _, e := range slices.Concat(plan.Errors, plan.Unable) {
		judged -= len(e.Members)
	}
	scope := fmt.Sprintf("%s on %d of %s", Count(plan.Services, "service"), judged, Count(plan.Members, "member"))
	if plan.Ungoverned.Instances > 0 {
		scope += ", and " + listed
	}
	return scope
}

// counts never says "0 newly denied" unless that is certain.
func (plan FleetPlan) counts() string {
	counts := fmt.Sprintf("%d newly denied", plan.Denied)
	if isWhole := plan.IsCertain() && !plan.Fails(); !isWhole && plan.Denied == 0 {
		counts = "some may be newly denied"
	} else if !isWhole {
		counts = "at least " + counts
	}
	if !plan.CatalogOnly {
		counts += fmt.Sprintf(", %d rewritten", plan.Rewritten)
	}
	if plan.Moves.Moved > 0 {
		counts += fmt.Sprintf(", %d moved", plan.Moves.Moved)
	}
	if plan.Unforeseen > 0 {
		counts += fmt.Sprintf(", %d not foreseen", plan.Unforeseen)
	}
	if plan.StillDenied > 0 {
		counts += fmt.Sprintf(", %d denied already", plan.StillDenied)
	}
	return counts
}

// group is services of which one hook says the same.
type group struct {
	services []string
	// lines have the gravest first, and then those of the most instances.
	lines     []audit.Finding
	instances map[audit.Instance]bool
}

func groupsOf(findings []audit.Finding) (groups []*group) {
	byService := map[string][]audit.Finding{}
	for _, f := range findings {
		byService[f.Service] = append(byService[f.Service], f)
	}
	bySaying := map[string]*group{}
	for _, service := range slices.Sorted(maps.Keys(byService)) {
		var saying strings.Builder
		for _, f := range byService[service] {
			fmt.Fprintf(&saying, "%q%q", f.Kind, f.Message)
		}
		g := bySaying[saying.String()]
		if g == nil {
			g = &group{instances: map[audit.Instance]bool{}, lines: make([]audit.Finding, len(byService[service]))}
			bySaying[saying.String()], groups = g, append(groups, g)
		}
		g.services = append(g.services, service)
		for i, f := range byService[service] {
			g.lines[i] = audit.Finding{Kind: f.Kind, Message: f.Message, Instances: append(g.lines[i].Instances, f.Instances...)}
			for _, instance := range f.Instances {
				g.instances[instance] = true
			}
		}
	}
	for _, g := range groups {
		slices.SortStableFunc(g.lines, func(a, b audit.Finding) int {
			return cmp.Or(cmp.Compare(fleet.Gravity(a.Kind), fleet.Gravity(b.Kind)), cmp.Compare(len(b.Instances), len(a.Instances)))
		})
	}
	slices.SortStableFunc(groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(fleet.Gravity(a.lines[0].Kind), fleet.Gravity(b.lines[0].Kind)), cmp.Compare(len(b.instances), len(a.instances)))
	})
	return groups
}

// foldValues gives one message to the rewrites of a field whose value differs from node to node, as an address does.
// A value that several nodes share keeps its own.
func foldValues(findings []audit.Finding) []audit.Finding {
	nodesOf := map[string]map[string]bool{}
	note := func(key string, instances []audit.Instance) {
		if nodesOf[key] == nil {
			nodesOf[key] = map[string]bool{}
		}
		for _, instance := range instances {
			nodesOf[key][instance.Node] = true
		}
	}
	for _, f := range findings {
		note(f.Message, f.Instances)
	}
	fields := make([]string, len(findings))
	for i, f := range findings {
		if field, _, hasValue := strings.Cut(f.Message, ": "); hasValue && f.Kind == audit.Rewrite && len(nodesOf[f.Message]) == 1 {
			fields[i] = field
			note(field, f.Instances)
		}
	}
	var folded audit.Collector
	messages := map[string]string{}
	for i, f := range findings {
		if field := fields[i]; field != "" && len(nodesOf[field]) > maxLinesOfGroup {
			if messages[field] == "" {
				messages[field] = fmt.Sprintf("%s: differs by node, such as %s for %s", field, strings.TrimPrefix(f.Message, field+": "), f.Instances[0])
			}
			f.Message = messages[field]
		}
		folded.Add(f)
	}
	return folded.Findings()
}

func (p *Printer) groupedFindings(findings []audit.Finding) {
	byHook := map[string][]audit.Finding{}
	for _, f := range findings {
		byHook[f.Hook] = append(byHook[f.Hook], f)
	}
	for _, hook := range slices.Sorted(maps.Keys(byHook)) {
		p.Line(Plain, "")
		p.Line(Bold, "%s", cmp.Or(hook, "registrar"))
		groups, rest := groupsOf(foldValues(byHook[hook])), map[audit.Kind]int{}
		for i, g := range groups {
			if i < maxGroupsOfHook {
				p.group(g)
			} else {
				rest[g.lines[0].Kind] += len(g.services)
			}
		}
		for _, kind := range slices.Sorted(maps.Keys(rest)) {
			p.Line(styleOfKind(kind), "  and %s with %q; --format json has all", Count(rest[kind], "more service"), kind)
		}
	}
}

func (p *Printer) group(g *group) {
	nodes := map[string]bool{}
	for instance := range g.instances {
		nodes[instance.Node] = true
	}
	p.Line(Plain, "  %s  (%s on %s)", fleet.Few(g.services), Count(len(g.instances), "instance"), fleet.Few(slices.Sorted(maps.Keys(nodes))))
	for _, f := range g.lines[:min(len(g.lines), maxLinesOfGroup)] {
		where := ""
		if len(f.Instances) < len(g.instances) {
			where = "  (" + fleet.Few(text.OfEach(f.Instances)) + ")"
		}
		if f.Kind == audit.Rewrite && f.Message != "" {
			p.Line(EditStyle(f.Message), "    %s%s", f.Message, where)
		} else {
			p.Line(styleOfKind(f.Kind), "    %s: %s%s", f.Kind, f.Message, where)
		}
	}
	if more := len(g.lines) - maxLinesOfGroup; more > 0 {
		p.Line(Faint, "    and %s", Count(more, "more line"))
	}
}

func styleOfKind(kind audit.Kind) Style {
	return map[audit.Kind]Style{
		audit.Error: Red, audit.Denied: Red, fleet.Unforeseen: Yellow, audit.Warning: Yellow, fleet.Allowed: Green,
	}[kind]
}
