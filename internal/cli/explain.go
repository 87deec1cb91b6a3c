package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/precedent"
	"github.com/policy-registrar/registrar/internal/support/suggest"
	"github.com/policy-registrar/registrar/internal/support/text"
	"github.com/policy-registrar/registrar/provider/consul"
)

type explainOptions struct {
	input, asCase bool
	hook, phase   string
	// running skips the definitions. fromLog is a decision log to ask instead, and at a time in it.
	running     bool
	fromLog, at string
	admin       statusFiles
}

func (a *app) explainCommand() *cobra.Command {
	var opts explainOptions
	const short = "Follow one service from its source through each hook to Consul"
	cmd := &cobra.Command{
		Use: "explain ID [PATH...]", Short: short,
		Long: short + ".\n\nA service that no definition file has is asked of the running registrar, as status does.\n" +
			"That decision, or one from a log, is judged again by the hooks of --config.",
		Example: "  registrar explain --config registrar.hcl web-1\n  registrar explain --input --hook shop web-1 services/ > input.json\n" +
			"  registrar explain --config registrar.hcl --from-log decisions.log --as-case web-1 > web_test.hcl",
		Args:    cobra.MinimumNArgs(1),
		PreRunE: func(_ *cobra.Command, args []string) error { return a.checkExplain(opts, args) },
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case opts.fromLog != "":
				return a.explainLogged(cmd.Context(), args[0], opts)
			case opts.running:
				return a.explainRunning(cmd.Context(), args[0], opts)
			}
			err := a.withOwnAgent(func(ctx context.Context, c config.Config, agent *consul.Provider, args []string) error {
				if paths := args[1:]; len(paths) > 0 {
					c.Services.Files = []config.FileSource{a.flags.pathSource(&c.Services, paths, daemonSource)}
				}
				return a.explain(ctx, c, agent, args[0], opts)
			})(cmd, args)
			if errors.Is(err, errUndeclared) && len(args) == 1 {
				running := a.explainRunning(cmd.Context(), args[0], opts)
				if _, isUnknown := errors.AsType[notRunningError](running); !isUnknown {
					return running
				}
				return errors.Join(err, running, errors.New("for a past decision, give the decision log with --from-log FILE"))
			}
			return err
		},
	}
	set := cmd.Flags()
	a.flags.addPaths(set)
	a.addAdminFlags(set, &opts.admin)
	set.BoolVar(&opts.input, "input", false, "print only the hook input, ready for opa eval --input")
	set.StringVar(&opts.hook, "hook", "", "with --input: the input as the hook with this `name` saw it, parameters included")
	set.StringVar(&opts.phase, "phase", "", "with --hook: mutate or validate (default: the hook's first)")
	set.BoolVar(&opts.asCase, "as-case", false, "print only a table case with the whole result, ready for registrar test")
	set.BoolVar(&opts.running, "running", false, "ask the running registrar, even if a definition file has the ID")
	set.StringVar(&opts.fromLog, "from-log", "", "take a past decision from the decision log in this `file`; - is standard input")
	set.StringVar(&opts.at, "at", "", "with --from-log: the decision that stood at this `time`, as in 2026-03-01T14:30:00Z (default: the last)")
	return cmd
}

func (a *app) checkExplain(opts explainOptions, args []string) error {
	switch {
	case args[0] == "":
		return errors.New("the ID is empty")
	case !opts.input && opts.hook != "":
		return errors.New("--hook goes with --input")
	case opts.phase != "" && (opts.hook == "" || opts.phase != string(hooks.Mutate) && opts.phase != string(hooks.Validate)):
		return errors.New("--phase is mutate or validate, and goes with --hook")
	case opts.asCase && (opts.input || a.flags.format != "text"):
		return errors.New("--as-case prints HCL, so it goes with neither --input nor --format")
	case a.flags.given("from-log") && opts.fromLog == "":
		return errors.New("--from-log is empty")
	case a.flags.given("at") && opts.fromLog == "":
		return errors.New("--at goes with --from-log")
	case opts.running && opts.fromLog != "", (opts.running || opts.fromLog != "") && len(args) > 1:
		return errors.New("give only one of a PATH, --running and --from-log")
	}
	return nil
}

// explain is for a service that a definition file declares.
func (a *app) explain(
	ctx context.Context, c config.Config, agent *consul.Provider, id string, opts explainOptions,
) error {
	if len(c.Services.Files) == 0 {
		_, err := findDeclared(nil, nil, id)
		return err
	}
	set, err := a.loadNodeHooks(ctx, c, agent)
	if err != nil {
		return err
	}
	defer set.Close()

	// A plan of everything, since other services may have this one's IDs.
	engineOpts := a.engineOptions(c)
	engineOpts.Admitter, engineOpts.Providers[core.DefaultProvider] = set, agent
	engineOpts.Precedents = []model.PrecedentFinder{precedent.InCatalog(agent.InstancesIn)}
	if engineOpts.Catalogs, err = catalogsFor(c.Services, agent); err != nil {
		return err
	}
	if engineOpts.Claims, err = nodeClaims(ctx, c, agent); err != nil {
		a.log.Warn("only this node's claims are counted", "error", err)
	}
	engine, err := core.NewEngine(engineOpts)
	if err != nil {
		return err
	}
	planned, err := engine.Plan(ctx)
	if err != nil {
		return err
	}
	submission, err := findDeclared(engine.Submissions(), planned.Sources, id)
	if err != nil {
		return err
	}
	a.warn(set.Warnings)
	status := submission.Status
	provider := planned.Providers[slices.IndexFunc(planned.Providers, func(p model.ProviderStatus) bool { return p.Name == status.Provider })]
	var req model.Request
	var steps []hooks.Step
	decision := submission.Judge(ctx, admit.Func(func(ctx context.Context, asked model.Request) (d model.Decision) {
		req = asked
		d, steps = set.Explain(ctx, req)
		return d
	}))
	if opts.input {
		return a.printInput(req, set.Hooks(), steps, opts)
	}

	if status.Decision != nil && len(status.Decision.Claims) > 0 {
		decision = claims.Settle(decision, status.Decision.Claims)
	}
	if opts.asCase {
		return a.printCase(ctx, set, req, decision, nil)
	}
	e := report.Explain(status, decision, steps, planned.Actions)
	unreachable := provider.Err
	if unreachable == nil && status.Node != "" {
		unreachable = lookUpOnNode(ctx, engineOpts.Catalogs[status.Provider], status.Node, &e)
	} else if unreachable == nil {
		unreachable = lookUp(ctx, agent, req.Environment.Node, &e)
	}
	e.Unreachable = text.OfError(unreachable)
	a.status = e.ExitStatus()
	return e.Write(a.stdout, a.flags.format)
}

var errUndeclared = errors.New("no definition has the ID")

// findDeclared takes an ID as people give it: bare, or after its node and its namespace.
func findDeclared(all []model.Submission, sources []model.SourceStatus, id string) (none model.Submission, _ error) {
	var ids, named []string
	var elsewhere []model.Submission // with the ID, in a namespace or on a node that was not given
	for _, s := range all {
		if s.Entry == nil {
			continue
		}
		for _, in := range s.Entry.Service.Instances() {
			if strings.EqualFold(s.ScopedID().With(in.Service.ID).String(), id) {
				return s, nil
			} else if strings.EqualFold(in.Service.ID, id) {
				elsewhere = append(elsewhere, s)
			}
		}
		ids = append(ids, s.ScopedID().String())
		if s.Entry.Service.Name == id {
			named = append(named, s.ScopedID().String())
		}
	}
	if len(elsewhere) == 1 {
		return elsewhere[0], nil
	} else if i := slices.IndexFunc(elsewhere, func(s model.Submission) bool { return s.Node != "" }); i >= 0 {
		return none, fmt.Errorf("several nodes have the ID %q; give one, as in %s", id, elsewhere[i].ScopedID().With(id))
	} else if len(elsewhere) > 1 {
		return none, fmt.Errorf("several namespaces have the ID %q; give one, as in %s", id, elsewhere[0].ScopedID().With(id))
	}
	hint := suggest.Hint(id, ids)
	if len(named) > 0 {
		hint = "; the services with that name are " + strings.Join(named, ", ")
	} else if len(sources) == 0 {
		hint = `; give a PATH, or a source "file" block in --config`
	}
	errs := []error{fmt.Errorf("%w %q%s", errUndeclared, id, hint)}
	for _, source := range sources {
		for _, problem := range source.Problems {
			errs = append(errs, errors.New(problem.String()))
		}
	}
	return none, errors.Join(errs...)
}

// lookUp adds what the agent and the catalog hold now.
func lookUp(ctx context.Context, agent *consul.Provider, node model.Node, e *report.Explanation) error {
	ref := e.Ref()
	listing, err := agent.Get(ctx, ref)
	if err != nil {
		return err
	}
	name := e.Decision.Service.Name
	if len(listing.Services) > 0 {
		e.Agent, name = &report.Observed{Service: listing.Services[0].WithDefaults(), Checks: listing.Checks}, listing.Services[0].Name
	}
	instances, err := agent.InstancesIn(ctx, ref.Namespace, name)
	for _, instance := range instances {
		if node.Datacenter == "" { // the agent's name is not known
			node.Name = instance.Node.Name
		}
		if model.NewKey(instance.Node.Name, "", instance.Service.ID) == model.NewKey(node.Name, "", ref.ID) {
			e.Catalog = &report.Observed{Node: instance.Node.Name, Service: instance.Service.WithDefaults(), Checks: instance.Checks}
		}
	}
	return err
}

func (a *app) printInput(req model.Request, chain []hooks.Hook, steps []hooks.Step, opts explainOptions) error {
	var params json.RawMessage
	if opts.hook != "" {
		i := slices.IndexFunc(steps, func(s hooks.Step) bool {
			return s.Hook == opts.hook && (opts.phase == "" || string(s.Phase) == opts.phase)
		})
		if i < 0 {
			return fmt.Errorf("no %s was called for this service", strings.TrimSpace(opts.phase+" hook named "+opts.hook))
		}
		req, params = steps[i].Input, chain[slices.IndexFunc(chain, func(h hooks.Hook) bool { return h.Name == opts.hook })].Params
	}
	req.Service = req.Service.Redacted()
	if req.Previous != nil {
		req.Previous = new(req.Previous.Redacted())
	}
	input, err := hooks.NewInput(req).JSON(params)
	if err != nil {
		return err
	}
	return report.WriteJSON(a.stdout, json.RawMessage(input))
}
