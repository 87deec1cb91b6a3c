package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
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
	"github.com/policy-registrar/registrar/internal/support/jsontree"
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
		Use: "new NAME", Short: "Write a plugin project, with tests, a configuration and a CI file, into the folder NAME", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := scaffold.Write(args[0], language); err != nil {
				return err
			}
			_, err := fmt.Fprintf(a.stdout, "Wrote %s. Its README.md says how to test and build it.\n", args[0])
			return err
		},
	}
	create.Flags().StringVar(&language, "lang", "go", strings.Join(scaffold.Languages(), ", "))

	var input string
	inspect := &cobra.Command{
		Use: "inspect FILE", Short: "Show a plugin's phases, imports, size, digest and time per call", Args: cobra.ExactArgs(1),
		Long: "Show a plugin's phases, imports, size, digest and time per call, and try its parameters.\n\n" +
			"If --config has a block for FILE, its parameters and limits are used. Without one, the parameters are those of --input.",
		RunE: func(cmd *cobra.Command, args []string) error { return a.inspect(cmd.Context(), args[0], input) },
	}
	inspect.Flags().StringVar(&input, "input", "", "show each phase's answer to the hook input in `FILE`, or - for standard input")
	cmd.AddCommand(create, inspect)
	return cmd
}

type inspection struct {
	wasm.Info
	// ConfigureError is why it does not take its parameters. There are then no calls.
	ConfigureError string   `json:"configure_error,omitempty"`
	Calls          []timing `json:"calls"`

	// subject says what the calls were about.
	subject string
}

// timing is the median time of one phase on a sample service, or on --input.
type timing struct {
	Phase        hooks.Phase `json:"phase"`
	Microseconds float64     `json:"microseconds"`
	Error        string      `json:"error,omitempty"`
	// Answer is set only for --input.
	Answer *phaseAnswer `json:"answer,omitempty"`
}

func (a *app) inspect(ctx context.Context, path, inputPath string) error {
	c, err := a.flags.load()
	if err != nil {
		return err
	}
	result := inspection{Calls: []timing{}, subject: "a sample service"}
	input, err := sampleInput()
	if inputPath != "" {
		result.subject = "the input"
		input, err = a.readHookInput(inputPath, c.Hooks.PolicySize)
	}
	if err != nil {
		return err
	}
	opts := wasm.Options{Path: path, Params: input.Params}
	if i := slices.IndexFunc(c.Hooks.Plugins, func(p wasm.Options) bool { return samePath(p.Path, path) }); i >= 0 {
		c.Hooks.Policies, c.Hooks.Plugins = nil, c.Hooks.Plugins[i:i+1] // the files of other hooks do not matter
		if c.Hooks, err = hookset.ReadParams(c.Hooks); err != nil {
			return err
		}
		opts = c.Hooks.Plugins[0]
	}
	opts.SHA256 = "" // inspect is how the digest of a new build is learnt
	plugin, err := trial.LoadPlugin(ctx, hookset.PluginOptions(c, opts))
	if refusal, isRefused := errors.AsType[*wasm.ConfigureError](err); isRefused {
		result.Info, result.ConfigureError, a.status = refusal.Info, refusal.Error(), report.ExitFailed
		return report.Write(a.stdout, a.flags.format, result, result.print)
	} else if err != nil {
		return err
	}
	defer func() { _ = plugin.Close() }()

	result.Info = plugin.Info()
	for _, phase := range result.Phases {
		t := timePhase(ctx, plugin.Hook(), phase, input.forPhase(phase))
		if inputPath == "" {
			t.Answer = nil
		}
		if t.Error != "" {
			a.status = report.ExitFailed
		}
		result.Calls = append(result.Calls, t)
	}
	return report.Write(a.stdout, a.flags.format, result, result.print)
}

func (result inspection) print(p *report.Printer) {
	p.Line(report.Bold, "%s", result.Name)
	p.Line(report.Plain, "size      %d bytes", result.Size)
	p.Line(report.Plain, "sha256    %s", result.SHA256)
	p.Line(report.Plain, "imports   %s", cmp.Or(strings.Join(result.Imports, ", "), "none"))
	switch {
	case result.ConfigureError != "":
		p.Line(report.Red, "configure fails: %s", result.ConfigureError)
	case result.Configures:
		p.Line(report.Plain, "configure accepts its parameters")
	default:
		p.Line(report.Plain, "configure is not exported, so each call carries the parameters")
	}
	for _, t := range result.Calls {
		if t.Error != "" {
			p.Line(report.Red, "%-9s fails on %s: %s", t.Phase, result.subject, t.Error)
		} else {
			p.Line(report.Plain, "%-9s %.1f µs per call on %s", t.Phase, t.Microseconds, result.subject)
		}
		if t.Answer != nil {
			p.Line(report.Plain, "          %s", jsontree.Raw(t.Answer))
		}
	}
}

const sampleService = `{"id": "web-1", "name": "web", "address": "10.0.0.5", "port": 8080, "tags": ["v1", "public"], "meta": {"team": "shop"},
	"checks": [{"http": "http://10.0.0.5:8080/health", "interval": "10s"}]}`

func sampleInput() (hookInput, error) {
	in := hookInput{
		Source: model.RequestSource{Kind: "file", Name: daemonSource, Origin: "services/web.hcl"},
		Node:   model.Node{Name: "node-1", Datacenter: "dc1", Address: "192.0.2.1"},
	}
	err := json.Unmarshal([]byte(sampleService), &in.Service)
	return in, err
}

func timePhase(ctx context.Context, hook hooks.Hook, phase hooks.Phase, in *hooks.Input) timing {
	var answer phaseAnswer
	var err error
	var times []time.Duration
	for begun := time.Now(); err == nil && len(times) < inspectCalls && (len(times) < 2 || time.Since(begun) < inspectTime); {
		started := time.Now()
		answer, err = askPhase(ctx, hook, phase, in)
		times = append(times, time.Since(started))
	}
	if err != nil {
		return timing{Phase: phase, Error: err.Error()}
	}
	slices.Sort(times)
	return timing{Phase: phase, Answer: &answer, Microseconds: float64(times[(len(times)-1)/2]) / float64(time.Microsecond)}
}
