package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/decisionlog"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/precedent"
	"github.com/policy-registrar/registrar/internal/probe"
	"github.com/policy-registrar/registrar/provider/consul"
)

// The names of the source that PATH makes. They differ so that a daemon and a
// one-off do not prune each other.
const daemonSource, applySource = "files", "apply"

// job is one check, plan or apply.
type job struct {
	kind         report.Job
	paths        []string
	prune        bool
	pruneSources []string
	node         model.Node
	// fleet adds the fleet's release and claims to a check.
	fleet bool
	// nomad reads PATH as a Nomad job, and notes say what that leaves open.
	nomad bool
	notes []model.Problem
	// warnings are about the policies and the configuration.
	warnings []model.Problem
}

func (a *app) checkCommand() *cobra.Command {
	j := &job{kind: report.Check}
	cmd := a.jobCommand(j, "Judge definitions with no Consul: verdicts and rewrites")
	cmd.Example = "  registrar check --policy policy.d services/\n  registrar check --consul-version 0.7.1 - < web.hcl"
	cmd.Flags().BoolVar(&j.nomad, "nomad", false, "PATH is a Nomad job, as nomad job run -output prints it")
	cmd.Flags().BoolVar(&j.fleet, "fleet", false, "read the fleet's release and claims from Consul, and judge with them")
	cmd.Flags().StringVar(&j.node.Name, "node", "", "the node `name` that hooks see (default: the host's)")
	cmd.Flags().StringVar(&j.node.Datacenter, "datacenter", "", "the datacenter `name` that hooks see")
	return cmd
}

func (a *app) planCommand() *cobra.Command {
	return a.writingCommand(&job{kind: report.Plan}, "Show what apply would write, and write nothing")
}

func (a *app) applyCommand() *cobra.Command {
	cmd := a.writingCommand(&job{kind: report.Apply}, "Make Consul equal to the admitted services, once")
	a.flags.addDecisionLog(cmd.Flags())
	return cmd
}

func (a *app) writingCommand(j *job, short string) *cobra.Command {
	cmd := a.jobCommand(j, short)
	a.flags.addAdopt(cmd.Flags())
	a.flags.addAccept(cmd.Flags())
	cmd.Flags().BoolVar(&j.prune, "prune", false, "remove the services that the source no longer declares")
	cmd.Flags().StringArrayVar(&j.pruneSources, "prune-source", nil, "remove every service of the source with this `name` (repeats)")
	return cmd
}

func (a *app) jobCommand(j *job, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use: string(j.kind) + " [PATH...]", Short: short,
		Long: short + ".\n\nPATH is a definition file, a folder of them, or - for standard input.\nWithout one, the file sources of --config are used.",
		RunE: func(cmd *cobra.Command, paths []string) error {
			j.paths = paths
			result, err := a.runJob(cmd.Context(), j)
			if errors.Is(err, errNoStdout) || err != nil && a.flags.format == "text" && len(result.Actions) == 0 {
				return err
			} else if err != nil { // a program that asked for a format still gets it
				result.Sources = append(result.Sources, model.SourceStatus{Problems: report.Problems(err)})
			}
			outcome := report.Outcome{Report: result, Job: j.kind, Strict: a.flags.strict, Notes: j.notes, Warnings: j.warnings}
			a.status = outcome.ExitStatus()
			return errors.Join(err, outcome.Write(a.stdout, a.flags.format))
		},
	}
	a.flags.addPaths(cmd.Flags())
	a.flags.addStrict(cmd.Flags())
	return cmd
}

func (a *app) runJob(ctx context.Context, j *job) (model.Report, error) {
	collectLessOften()
	c, err := a.flags.load()
	if err == nil && j.kind == report.Apply {
		err = c.File.RefuseBlank()
	}
	if err != nil {
		return model.Report{}, err
	}
	switch {
	case len(j.paths) > 0 && j.kind == report.Check:
		c.Services.Files = []config.FileSource{a.flags.pathSource(&c.Services, j.paths, daemonSource)}
	case len(j.paths) > 0:
		c.Services.Files = []config.FileSource{a.flags.pathSource(&c.Services, j.paths, applySource)}
	case len(c.Services.Files)+len(j.pruneSources) == 0:
		return model.Report{}, errors.New(`there are no definitions: give a PATH, or a source "file" block in --config`)
	}
	if len(j.paths) == 0 && j.kind != report.Check { // the built-in catalog lives in a running process
		c.Services.Files = slices.DeleteFunc(c.Services.Files, func(f config.FileSource) bool {
			isLocal := c.Services.Providers[f.Name] == config.LocalProvider
			if isLocal {
				j.notes = append(j.notes, model.Problem{Origin: f.Name, Message: "this source is left to `registrar run`, since its provider is the built-in catalog"})
			}
			return isLocal
		})
	}
	opts := a.engineOptions(c)
	var unplaced nomadJob
	if j.nomad {
		if unplaced, err = a.readNomadJob(j, c.Services.FileLimits); err != nil {
			return model.Report{}, err
		}
		opts.Sources, j.notes = []model.Source{unplaced}, unplaced.Notes
	}
	opts.KeepWithdrawn, opts.PruneSources = !j.prune, j.pruneSources

	if j.kind == report.Check && !j.fleet {
		c.Services.Consul = consul.Options{Version: c.Services.Consul.Version} // CI need not have the token or the certificates
	}
	c.Services.Consul.AllowGateway = j.kind == report.Check
	agent, err := consul.New(c.Services.Consul)
	if err != nil {
		return model.Report{}, err
	}
	defer agent.Close()
	opts.Providers[core.DefaultProvider] = agent
	if j.kind != report.Check {
		a.lastApplied = hookset.NewLastApplied(c, a.flags.config)
		opts.Precedents = []model.PrecedentFinder{precedent.InCatalog(agent.InstancesIn)}
	}
	if opts.Catalogs, err = catalogsFor(c.Services, agent); err != nil && j.kind != report.Check {
		return model.Report{}, err
	}
	checked := agent.Known() // before a fleet is read, which tells the agent's node and version
	checked.Node.Name, checked.Node.Datacenter = cmp.Or(j.node.Name, checked.Node.Name), j.node.Datacenter
	set, claims, err := a.hooksAndClaims(ctx, j, c, agent)
	if err != nil {
		return model.Report{}, err
	}
	defer set.Close()
	opts.Admitter, opts.Claims, j.warnings = set, claims, set.Warnings
	if j.nomad {
		opts.Admitter = unplaced.Admitter(set)
	}

	brake := func(services []model.Submission) error {
		return set.BrakeOnce(ctx, c, services, a.lastApplied, hookset.NewLastGood(c, a.flags.config))
	}
	switch j.kind {
	case report.Check:
		j.openProbeTLS(c.ProbeTLS)
		opts.SkipProbes = true
		opts.Providers[core.DefaultProvider] = emptyAgent{env: checked}
		for name := range opts.Catalogs {
			env := checked
			env.ESM = c.Services.External().ESM
			opts.Catalogs[name] = emptyCatalog{env: env}
		}
		result, err := runEngine(ctx, opts, (*core.Engine).Plan)
		result.Actions = nil
		return result, err
	case report.Plan:
		opts.BeforeWrites = func(services []model.Submission) error {
			if err := brake(services); err != nil {
				j.warnings = append(j.warnings, model.Problem{Warning: true, Message: "apply would write nothing, since " + err.Error()})
			}
			return nil
		}
		return runEngine(ctx, opts, (*core.Engine).Plan)
	}
	if c.Services.EnableScriptChecks {
		a.log.Warn("enable_script_checks is set, so script checks are registered as TTL checks; only `registrar run` feeds them")
	}
	opts.BeforeWrites = func(services []model.Submission) error {
		err := brake(services)
		if err == nil && a.lastApplied != nil {
			_ = a.lastApplied.Keep(set) // it is a cache
		}
		return err
	}
	return a.apply(ctx, opts, c.DecisionLog)
}

// openProbeTLS warns of files that probes cannot use. One that it cannot open gets only a note, since CI need not have it.
func (j *job) openProbeTLS(settings []probe.TLS) {
	for _, setting := range settings {
		switch _, err := probe.OpenTLS([]probe.TLS{setting}); {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
			j.notes = append(j.notes, model.Problem{Message: err.Error() + "; only probes need it"})
		case err != nil:
			j.warnings = append(j.warnings, model.Problem{Warning: true, Message: err.Error()})
		}
	}
}

// hooksAndClaims returns what a job judges with. The claims are nil outside a fleet. The caller must close the set.
func (a *app) hooksAndClaims(ctx context.Context, j *job, c config.Config, agent *consul.Provider) (set *hookset.Set, claims *core.Claims, err error) {
	switch {
	case j.kind != report.Check:
		if claims, err = nodeClaims(ctx, c, agent); err == nil {
			set, err = a.loadNodeHooks(ctx, c, agent)
		}
		return set, claims, err
	case !j.fleet:
		if c.Fleet != nil {
			j.notes = append(j.notes, model.Problem{Origin: "fleet", Message: "its release and claims are left out; give --fleet"})
		}
		set, err = a.loadHooks(ctx, c, nil)
		return set, nil, err
	}
	link, err := linkToFleet(c, agent)
	if err != nil {
		return nil, nil, err
	}
	if claims, err = link.fleetClaims(ctx, j.node.Name); err != nil {
		return nil, nil, err
	}
	set, err = a.loadFleetHooks(ctx, link, nil)
	return set, claims, err
}

// errNoStdout ends a job whose report would wait for ever behind its decision log.
var errNoStdout = errors.New("standard output is not being read, so there is no report")

func (a *app) apply(ctx context.Context, opts core.Options, logPath string) (model.Report, error) {
	decisions, err := decisionlog.New(logPath, a.stdout, a.log)
	if err != nil {
		return model.Report{}, err
	}
	decisions.KeepAll = true
	bar := report.NewProgressBar(a.stderr)
	defer bar.Clear()
	opts.Observers = []model.Observer{decisions.Observer(), {Progress: bar.Update}}
	result, err := runEngine(ctx, opts, (*core.Engine).Apply)
	if stalled := decisions.Drain(ctx); stalled != nil && logPath == decisionlog.Stdout {
		return result, errors.Join(err, stalled, errNoStdout)
	} else if stalled != nil {
		a.log.Error("cannot write the decision log", "error", stalled)
	}
	return result, err
}

func (a *app) engineOptions(c config.Config) core.Options {
	credentials := sync.OnceValue(func() *probe.Credentials {
		credentials, err := probe.OpenTLS(c.ProbeTLS)
		if err != nil {
			a.log.Warn("probes go without the files that cannot be used", "error", err)
		}
		return credentials
	})
	return core.Options{
		Owner: c.Services.Owner, Adopt: c.Services.Adopt, Logger: a.log, Sources: c.Services.FileSources(0, a.stdin),
		Providers: map[string]model.Provider{}, ProbeTLS: func(host string) *tls.Config { return credentials().For(host) },
	}
}

func runEngine(ctx context.Context, opts core.Options, run func(*core.Engine, context.Context) (model.Report, error)) (model.Report, error) {
	engine, err := core.NewEngine(opts)
	if err != nil {
		return model.Report{}, err
	}
	return run(engine, ctx)
}

// emptyAgent lets check plan, and so find the IDs that clash, without Consul.
type emptyAgent struct {
	// A plan only reads, so the methods that write are never called.
	model.Provider
	env model.Environment
}

func (e emptyAgent) Environment(context.Context) (model.Environment, error) { return e.env, nil }

func (emptyAgent) List(context.Context) (model.Listing, error) { return model.Listing{}, nil }

func (emptyAgent) Get(context.Context, model.Ref) (model.Listing, error) { return model.Listing{}, nil }
