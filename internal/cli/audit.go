package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/text"
	"github.com/policy-registrar/registrar/provider/consul"
)

// maxListedInstances bounds the instances named on one line of text; JSON has all.
const maxListedInstances = 5

type auditResult struct {
	Instances int             `json:"instances"`
	Findings  []audit.Finding `json:"findings"`
	// Exemptions are all of the configuration and of the fleet's release.
	Exemptions []audit.Exemption `json:"exemptions"`
	// Unseen says what the audit could not take into account.
	Unseen []string        `json:"unseen"`
	Errors []model.Problem `json:"errors"`
	// Warnings are about the policies and the configuration.
	Warnings []model.Problem `json:"warnings,omitempty"`

	judged *audit.Judged
	// gaps are those of Unseen that may hide services from this audit, and not from another.
	gaps []string
}

var unseenByAnyAudit = []string{
	"the definitions of agents' checks are not in the catalog, so a finding that may depend on one is only \"possible\"",
	"the version of each node's agent is not known, so rules on consul.version do not apply",
}

func (a *app) auditCommand() *cobra.Command {
	var mutate bool
	var files statusFiles
	var teams teamFlags
	cmd := &cobra.Command{
		Use: "audit", Short: "Validate what is already in the Consul catalog, and write nothing", Args: cobra.NoArgs,
		RunE: a.withAgent(func(ctx context.Context, c config.Config, agent *consul.Provider, _ []string) error {
			view, err := a.teamView(teams)
			if err != nil {
				return err
			}
			result, err := a.audit(ctx, c, agent, mutate, files)
			if err != nil {
				return err
			}
			a.status = result.exitStatus(a.flags.strict)
			if view != nil {
				return a.writeByTeam(view, result, mutate)
			}
			return report.Write(a.stdout, a.flags.format, result, result.print)
		}),
	}
	cmd.Flags().BoolVar(&mutate, "mutate", false, "run the mutate phase too, to preview each service's rewrites")
	teams.add(cmd.Flags())
	a.flags.addStrict(cmd.Flags())
	a.addAdminFlags(cmd.Flags(), &files)
	return cmd
}

func (a *app) audit(
	ctx context.Context, c config.Config, agent *consul.Provider, mutate bool, files statusFiles,
) (auditResult, error) {
	result := auditResult{Errors: []model.Problem{}, Unseen: slices.Clone(unseenByAnyAudit)}
	collectLessOften()
	set, err := a.loadNodeHooks(ctx, c, agent)
	if err != nil {
		return result, err
	}
	defer set.Close()
	result.Warnings = set.Warnings

	instances, err := agent.Catalog(ctx)
	if err != nil && len(instances) == 0 {
		return result, err
	} else if err != nil {
		result.Errors = append(result.Errors, model.Problem{Origin: core.DefaultProvider, Message: err.Error()})
	}
	if token, err := (consulapi.Client{Consul: agent}).Self(ctx, consulapi.Stale); !consulapi.ACLsOff(err) {
		const filtered = "ACLs are on: services and nodes that this token may not read are silently left out"
		result.Unseen = append(result.Unseen, filtered)
		if err != nil || !token.ReadsAll() {
			result.gaps = append(result.gaps, filtered)
		}
	}
	instances = slices.DeleteFunc(instances, audit.IsExcepted)
	result.Instances = len(instances)
	opts := audit.Options{Chain: set, Mutate: mutate, NomadServices: c.NomadServices()}
	if mutate {
		if opts.Submitted, err = a.submissions(ctx, files, instances); err != nil {
			result.Unseen = append(result.Unseen, "what was submitted to a registrar: "+err.Error())
		}
	}
	found := audit.Run(ctx, instances, opts)
	result.Findings, result.Exemptions = found.Findings, found.Exemptions
	result.judged = &audit.Judged{Catalog: instances, NomadServices: opts.NomadServices, Result: found}
	return result, ctx.Err()
}

// count returns the number of instances with a finding of one kind.
func (r auditResult) count(kind audit.Kind) int {
	instances := map[audit.Instance]bool{}
	for _, f := range r.Findings {
		for _, instance := range f.Instances {
			if f.Kind == kind {
				instances[instance] = true
			}
		}
	}
	return len(instances)
}

func (r auditResult) exitStatus(strict bool) int {
	refused := r.count(audit.Denied) > 0 || strict && r.count(audit.Warning)+len(r.Warnings) > 0
	return report.Exit(len(r.Errors)+r.count(audit.Error) > 0, refused)
}

func (r auditResult) print(p *report.Printer) {
	styles := map[audit.Kind]report.Style{audit.Denied: report.Red, audit.Error: report.Red, audit.Warning: report.Yellow}
	var previous audit.Finding
	for i, f := range r.Findings {
		if i == 0 || f.Hook != previous.Hook {
			p.Line(report.Bold, "%s", cmp.Or(f.Hook, "registrar"))
		}
		if f.Hook != previous.Hook || f.Service != previous.Service || f.Team != previous.Team {
			p.Line(report.Plain, "  %s", serviceWithTeam(f))
		}
		p.Line(styles[f.Kind], "    %s: %s", f.Kind, f.Message)
		p.Line(report.Faint, "      %s", listFirst(text.OfEach(f.Instances), maxListedInstances))
		previous = f
	}
	for _, e := range r.Exemptions {
		printExemption(p, e)
	}
	report.Each(p, report.Red, "error: ", r.Errors)
	report.Each(p, report.Yellow, "warning: ", r.Warnings)
	report.Each(p, report.Faint, "not seen: ", r.Unseen)
	summary := fmt.Sprintf("%s: %d denied", report.Count(r.Instances, "instance"), r.count(audit.Denied))
	for _, kind := range []audit.Kind{audit.Warning, audit.DryRun, audit.Possible, audit.Rewrite, audit.NotPreviewed, audit.Exempt, audit.Error} {
		if n := r.count(kind); n > 0 {
			summary += fmt.Sprintf(", %d with %q", n, kind)
		}
	}
	p.Line(report.Bold, "%s", summary)
}

func serviceWithTeam(f audit.Finding) string {
	if f.Team == "" {
		return f.Service
	}
	return f.Service + " (team " + f.Team + ")"
}

func printExemption(p *report.Printer, e audit.Exemption) {
	p.Line(report.Bold, "exemption of %s from %s: %s", strings.Join(e.Services, ", "), e.Hook, e.Reason)
	if len(e.Messages) > 0 {
		p.Line(report.Plain, "  only for: %s", strings.Join(e.Messages, " | "))
	}
	end := e.Expires.UTC().Format(time.RFC3339)
	switch {
	case e.State == audit.Expired:
		p.Line(report.Yellow, "  expired at %s; delete it", end)
		return
	case e.Expires.IsZero():
		p.Line(report.Plain, "  never ends")
	default:
		p.Line(report.Plain, "  ends at %s", end)
	}
	covered := report.Count(e.Instances, "instance")
	switch {
	case e.State == audit.HookIsOff:
		p.Line(report.Faint, "  %s", e.State)
	case e.State == audit.NotNeeded && e.Instances == 0:
		p.Line(report.Yellow, "  %s: no instance has such a name", e.State)
	case e.State == audit.NotNeeded:
		p.Line(report.Yellow, "  %s: it hides nothing of %s", e.State, covered)
	case e.State == audit.MaybeNotNeeded:
		p.Line(report.Yellow, "  %s: it hides nothing of %s, but the hook may read more than the catalog shows", e.State, covered)
	}
	for _, f := range e.Hides {
		p.Line(report.Plain, "  hides, of %s: %s: %s", serviceWithTeam(f), f.Kind, f.Message)
		p.Line(report.Faint, "    %s", listFirst(text.OfEach(f.Instances), maxListedInstances))
	}
}

// listFirst lists up to limit names, and counts the rest.
func listFirst(names []string, limit int) string {
	if len(names) <= limit {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s, and %d more", strings.Join(names[:limit], ", "), len(names)-limit)
}
