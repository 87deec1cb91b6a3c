package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/cli/scaffold"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/trial"
	"github.com/policy-registrar/registrar/wasm"
)

// Timing a phase takes this many calls, or this long.
const inspectCalls, inspectTime = 200, time.Second

func (a *app) pluginCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "plugin", Short: "Start or inspect a WebAssembly plugin", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}

	var language string
	create := &cobra.Command{
		Use: "new NAME", Short: "Write a plugin project, with a test and a README, into the folder NAME", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := scaffold.Write(args[0], language); err != nil {
				return err
			}
			_, err := fmt.Fprintf(a.stdout, "Wrote %s. Its README.md says how to test and build it.\n", args[0])
			return err
		},
	}
	create.Flags().StringVar(&language, "lang", "go", strings.Join(scaffold.Languages(), ", "))

	cmd.AddCommand(create, &cobra.Command{
		Use: "inspect FILE", Short: "Show a plugin's phases, imports, size, digest and time per call", Args: cobra.ExactArgs(1),
		Long: "Show a plugin's phases, imports, size, digest and time per call.\n\nIf --config has a block for FILE, its parameters and limits are used.",
		RunE: func(cmd *cobra.Command, args []string) error { return a.inspect(cmd.Context(), args[0]) },
	})
	return cmd
}

type inspection struct {
	wasm.Info
	Calls []timing `json:"calls"`
}

// timing is the median time of one phase on a sample service.
type timing struct {
	Phase        hooks.Phase `json:"phase"`
	Microseconds float64     `json:"microseconds"`
	Error        string      `json:"error,omitempty"`
}

func (a *app) inspect(ctx context.Context, path string) error {
	c, err := a.flags.load()
	if err != nil {
		return err
	}
	opts := wasm.Options{Path: path}
	if i := slices.IndexFunc(c.Hooks.Plugins, func(p wasm.Options) bool { return samePath(p.Path, path) }); i >= 0 {
		opts = c.Hooks.Plugins[i]
	}
	opts.SHA256 = "" // inspect is how the digest of a new build is learnt
	plugin, err := trial.LoadPlugin(ctx, hookset.PluginOptions(c, opts))
	if err != nil {
		return err
	}
	defer func() { _ = plugin.Close() }()

	result, hook := inspection{Info: plugin.Info()}, plugin.Hook()
	for _, phase := range result.Phases {
		result.Calls = append(result.Calls, timePhase(ctx, hook, phase))
	}
	if slices.ContainsFunc(result.Calls, func(t timing) bool { return t.Error != "" }) {
		a.status = report.ExitFailed
	}
	return report.Write(a.stdout, a.flags.format, result, result.print)
}

func (result inspection) print(p *report.Printer) {
	p.Line(report.Bold, "%s", result.Name)
	p.Line(report.Plain, "size      %d bytes", result.Size)
	p.Line(report.Plain, "sha256    %s", result.SHA256)
	p.Line(report.Plain, "imports   %s", cmp.Or(strings.Join(result.Imports, ", "), "none"))
	for _, t := range result.Calls {
		if t.Error != "" {
			p.Line(report.Red, "%-9s fails on a sample service: %s", t.Phase, t.Error)
		} else {
			p.Line(report.Plain, "%-9s %.1f µs per call on a sample service", t.Phase, t.Microseconds)
		}
	}
}

const sampleService = `{"id": "web-1", "name": "web", "address": "10.0.0.5", "port": 8080, "tags": ["v1", "public"], "meta": {"team": "shop"},
	"checks": [{"http": "http://10.0.0.5:8080/health", "interval": "10s"}]}`

func timePhase(ctx context.Context, hook hooks.Hook, phase hooks.Phase) timing {
	req := model.Request{
		Source:      model.RequestSource{Kind: "file", Name: daemonSource, Origin: "services/web.hcl"},
		Environment: model.Environment{Node: model.Node{Name: "node-1", Datacenter: "dc1", Address: "192.0.2.1"}},
	}
	err := json.Unmarshal([]byte(sampleService), &req.Service)
	in := hooks.NewInput(req)
	var times []time.Duration
	for begun := time.Now(); err == nil && len(times) < inspectCalls && (len(times) < 2 || time.Since(begun) < inspectTime); {
		started := time.Now()
		if phase == hooks.Mutate {
			_, err = hook.Mutator.Mutate(ctx, in)
		} else {
			_, err = hook.Validator.Validate(ctx, in)
		}
		times = append(times, time.Since(started))
	}
	if err != nil {
		return timing{Phase: phase, Error: err.Error()}
	}
	slices.Sort(times)
	return timing{Phase: phase, Microseconds: float64(times[(len(times)-1)/2]) / float64(time.Microsecond)}
}
