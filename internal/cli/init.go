package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/baseline"
	"github.com/policy-registrar/registrar/internal/cli/cases"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/cli/scaffold"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/fleet/release"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/provider/consul"
)

const casesFile = "release" + cases.Suffix

type initResult struct {
	Files    []string        `json:"files"`
	Services int             `json:"services"`
	Rules    []ruleResult    `json:"rules"`
	Teams    []scaffold.Team `json:"teams"`
	// Shared are the keys that several holders have, and that the release therefore does not guard.
	Shared []string `json:"shared"`
	// Refused are denials of what runs that no baseline softens.
	Refused []baseline.Entry `json:"refused"`
	Notes   []string         `json:"notes"`
	// Next are the commands to run next.
	Next []string `json:"next"`
}

type ruleResult struct {
	Hook       string           `json:"hook"`
	Violations []baseline.Entry `json:"violations"`
}

func (a *app) initCommand() *cobra.Command {
	var files statusFiles
	cmd := &cobra.Command{
		Use: "init DIR", Args: cobra.ExactArgs(1),
		Short: "Survey the catalog, and write a first release that refuses nothing that runs",
		Long: "Survey the catalog, and write a release into DIR: the library's rules in ratchet, a draft of the teams\n" +
			"and their hosts, the baseline, and table cases. It overwrites no file, and writes nothing to Consul.",
		RunE: a.withAgent(func(ctx context.Context, c config.Config, agent *consul.Provider, args []string) error {
			result, err := a.initRelease(ctx, c, agent, args[0], files)
			if err != nil {
				return err
			}
			return report.Write(a.stdout, a.flags.format, result, result.print)
		}),
	}
	a.addAdminFlags(cmd.Flags(), &files)
	return cmd
}

// initRelease makes the release in a temporary folder, so that a failure leaves nothing in dir.
func (a *app) initRelease(
	ctx context.Context, c config.Config, agent *consul.Provider, dir string, files statusFiles,
) (result initResult, err error) {
	if result.Files, err = newFiles(dir, release.ConfigFile, baseline.FileName, casesFile); err != nil {
		return result, err
	}
	collectLessOften()
	running, err := a.findSubjects(ctx, c, agent, files)
	if err != nil {
		return result, err
	}
	temporary, err := os.MkdirTemp("", "registrar-init")
	if err != nil {
		return result, err
	}
	defer func() { _ = os.RemoveAll(temporary) }()

	draft := scaffold.DraftRelease(running.services(), running.sources(c.Services))
	if err := a.fitRoutes(ctx, c, draft, temporary, running.subjects); err != nil {
		return result, hookset.Relative(err, temporary)
	}
	if result.Rules, result.Refused, err = a.writeDraft(ctx, c, draft, temporary, running.subjects); err != nil {
		return result, hookset.Relative(err, temporary)
	}
	result.Services, result.Teams, result.Shared = len(running.subjects), draft.Teams, append([]string{}, draft.Shared...)
	result.Notes = running.notes
	result.Next = []string{"registrar test --config " + result.Files[0] + " " + dir, "registrar fleet plan " + dir}
	return result, os.CopyFS(dir, os.DirFS(temporary)) // which overwrites nothing
}

// newFiles returns the paths of files in a folder, of which none may exist.
func newFiles(dir string, names ...string) (paths []string, _ error) {
	if dir == "" {
		return nil, errors.New("DIR is empty")
	}
	for _, name := range names {
		path := filepath.Join(dir, name)
		if _, err := os.Lstat(path); err == nil {
			return nil, fmt.Errorf("%s exists, and init overwrites nothing; give another folder", path)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// services are the instances that run or are declared, each sidecar apart.
func (d baselineInput) services() (all []model.Service) {
	for _, s := range d.subjects {
		for _, in := range s.Request().Service.Instances() {
			all = append(all, in.Service)
		}
	}
	return all
}

// sources are the names by which a service may arrive: the default ones, and all that are in use.
func (d baselineInput) sources(c config.Services) []string {
	names := []string{model.GatewaySource, daemonSource, applySource, "docker"}
	for _, f := range c.Files {
		names = append(names, f.Name)
	}
	for _, docker := range c.Docker {
		names = append(names, docker.Name)
	}
	for _, i := range d.instances {
		if _, source := i.Service.Owner(); source != "" && !audit.IsExcepted(i) && !slices.Contains(names, source) {
			names = append(names, source)
		}
	}
	return names
}

// loadDraft writes the draft's configuration into a folder, and builds its hooks under the limits of c.
// The caller must close them.
func (a *app) loadDraft(
	ctx context.Context, c config.Config, draft *scaffold.Release, dir string,
) (*hookset.Set, error) {
	path := filepath.Join(dir, release.ConfigFile)
	content, err := draft.Config()
	if err != nil {
		return nil, err
	} else if err := os.WriteFile(path, content, 0o644); err != nil {
		return nil, err
	}
	if c.Hooks, err = c.Hooks.LoadRelease(path); err != nil {
		return nil, err
	}
	return a.loadHooks(ctx, c, nil)
}

// fitRoutes tells the draft what the subjects claim.
func (a *app) fitRoutes(
	ctx context.Context, c config.Config, draft *scaffold.Release, dir string, subjects []baseline.Subject,
) error {
	if !draft.HasRoutes {
		return nil
	}
	set, err := a.loadDraft(ctx, c, draft, dir)
	if err != nil {
		return err
	}
	defer set.Close()
	var mu sync.Mutex
	var all []model.Claim
	err = baseline.Each(ctx, subjects, func(ctx context.Context, s baseline.Subject) error {
		req := s.Request()
		req.Unjudged = true // no hook of the draft has edited it
		claims, err := set.ClaimsOf(ctx, req)
		if err != nil {
			return fmt.Errorf("service %q on %s: %w", req.Service.ScopedID(), req.Environment.Node.Name, err)
		}
		mu.Lock()
		defer mu.Unlock()
		all = append(all, claims...)
		return nil
	})
	draft.TakeClaims(all)
	return err
}

// writeDraft writes the whole release into a folder, and returns what each rule finds.
func (a *app) writeDraft(
	ctx context.Context, c config.Config, draft *scaffold.Release, dir string, subjects []baseline.Subject,
) (rules []ruleResult, refused []baseline.Entry, _ error) {
	set, err := a.loadDraft(ctx, c, draft, dir)
	if err != nil {
		return nil, nil, err
	}
	defer set.Close()
	survey, err := baseline.Take(ctx, set.Chain, subjects)
	if err != nil {
		return nil, nil, err
	}
	var known baseline.File
	found := known.Update(survey, true)
	for _, h := range set.Hooks() {
		if h.Mode == hooks.Ratchet {
			own := slices.DeleteFunc(slices.Clone(found.Added), func(e baseline.Entry) bool { return e.Hook != h.Name })
			rules = append(rules, ruleResult{Hook: h.Name, Violations: own})
		}
	}
	table, err := draft.Cases()
	if err != nil {
		return nil, nil, err
	}
	return rules, found.Refused, errors.Join(
		known.Write(filepath.Join(dir, baseline.FileName)), os.WriteFile(filepath.Join(dir, casesFile), table, 0o644))
}

func (r initResult) print(p *report.Printer) {
	var teams []string
	for _, team := range r.Teams {
		teams = append(teams, team.Name)
	}
	p.Line(report.Bold, "%s, %s", report.Count(r.Services, "service"), report.Count(len(teams), "team"))
	if len(teams) > 0 {
		p.Line(report.Plain, "  %s", listFirst(teams, maxListedEntries))
	}
	for _, rule := range r.Rules {
		p.Line(report.Bold, "%s: %s", rule.Hook, report.Count(len(rule.Violations), "known violation"))
		printEntries(p, report.Plain, "  ", rule.Violations, maxListedInstances)
	}
	printEntries(p, report.Red, refusedPrefix, r.Refused, maxListedEntries)
	report.Each(p, report.Yellow, "shared, since several holders have it: ", r.Shared)
	report.Each(p, report.Faint, "not seen: ", r.Notes)
	report.Each(p, report.Plain, "wrote ", r.Files)
	p.Line(report.Bold, "Read the comments in %s, and then run:", r.Files[0])
	report.Each(p, report.Plain, "  ", r.Next)
}
