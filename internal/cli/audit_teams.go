package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/teamreport"
)

// teamFlags ask audit for the report by team.
type teamFlags struct{ by, since, team string }

func (f *teamFlags) add(set *pflag.FlagSet) {
	set.StringVar(&f.by, "by", "", "report by `team`: violations, exemptions, and instances that bypass policy")
	set.StringVar(&f.since, "since", "", "report by team, with the change since this `file` of --by team --format json")
	set.StringVar(&f.team, "team", "", "report on the team of this `name` alone, in full; \"\" is the services of no team")
}

// teamView is how to show an audit by team.
type teamView struct {
	// earlier is nil without --since, and only without --team.
	earlier *teamreport.Report
	only    *string
}

// teamView returns nil for a plain audit. Whatever exists only for the report by team asks for that report.
func (a *app) teamView(f teamFlags) (*teamView, error) {
	given := a.flags.given
	switch {
	case given("by") && f.by != "team":
		return nil, fmt.Errorf("--by %q is not known; there is only --by team", f.by)
	case given("team") && a.flags.format == "json":
		return nil, errors.New("--team is for text and markdown; JSON always has every team, so that --since can take it")
	case given("since") && f.since == "":
		return nil, errors.New("--since needs the file of an earlier report")
	case !given("by") && !given("since") && !given("team") && a.flags.format != "markdown":
		return nil, nil
	}
	view := &teamView{}
	if given("team") {
		view.only = &f.team
	}
	if given("since") {
		earlier, err := teamreport.Read(f.since)
		if err != nil {
			return nil, fmt.Errorf("--since: %w", err)
		}
		view.earlier = &earlier
	}
	return view, nil
}

func (a *app) writeByTeam(view *teamView, r auditResult, mutate bool) error {
	how := teamreport.Audit{Time: time.Now().UTC().Truncate(time.Second), Mutate: mutate, Unseen: unseenByAnyAudit, Gaps: r.allGaps()}
	if catalog := r.judged.Catalog; len(catalog) > 0 {
		how.Datacenter = catalog[0].Node.Datacenter
	}
	shown := report.Teams{Report: teamreport.Of(r.judged, how), Only: view.only}
	if view.earlier != nil {
		shown.Since = teamreport.Compare(*view.earlier, shown.Report)
	}
	if view.only != nil && !shown.Has(*view.only) {
		return fmt.Errorf("--team: no instance is of the team %q; `registrar audit --by team --format json` has all teams", *view.only)
	}
	for _, warning := range r.Warnings {
		a.log.Warn(warning.String())
	}
	return shown.Write(a.stdout, a.flags.format)
}

// allGaps say why the audit may lack services or violations.
func (r auditResult) allGaps() []string {
	gaps := slices.Concat([]string{}, r.gaps)
	for _, problem := range r.Errors {
		gaps = append(gaps, "a part of the catalog could not be read: "+problem.Message)
	}
	failures := map[string]string{}
	for _, f := range r.Findings {
		if f.Kind == audit.Error && failures[f.Hook] == "" {
			failures[f.Hook] = model.Message{Hook: f.Hook, Message: f.Message}.String()
		}
	}
	for _, hook := range slices.Sorted(maps.Keys(failures)) {
		gaps = append(gaps, "a hook failed on instances that plain `audit` lists: "+failures[hook])
	}
	if n := r.count(audit.NotPreviewed); n > 0 {
		gaps = append(gaps, "--mutate cannot foresee the edits of "+report.Count(n, "instance")+", whose violations may not be counted")
	}
	return gaps
}
