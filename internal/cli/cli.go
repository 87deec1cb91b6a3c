// Package cli is registrar's command line.
package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/support/logs"
	"github.com/policy-registrar/registrar/internal/support/outbox"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/provider/consul"
)

// app is one run of the program.
type app struct {
	// lastApplied is set by plan and apply, whose hooks are compared with it.
	lastApplied    *hookset.LastGood
	stdin          io.Reader
	stdout, stderr io.Writer
	log            hclog.Logger
	// logOutput stands for stderr once a daemon has detached its log.
	logOutput *outbox.Writer
	flags     flags
	// status is the exit status of a command that returns no error.
	status int
}

// Main runs one command and returns its exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	a := &app{stdin: stdin, stdout: stdout, stderr: stderr}
	defer func() {
		if a.logOutput != nil {
			a.logOutput.Close()
		}
	}()
	root := a.rootCommand()
	root.SetArgs(withTwoDashes(root, args))
	if err := root.ExecuteContext(ctx); err != nil {
		_, _ = fmt.Fprintln(a.stderr, "error:", redact.Text(err.Error()))
		return report.ExitFailed
	}
	return a.status
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "registrar",
		Short: "Admission control and reconciliation for Consul",
		Long: "registrar puts service registrations through OPA policies and WebAssembly plugins,\nthen keeps Consul equal to the result.\n\n" +
			"Exit status: 0 all well; 1 something was denied or failed a test; 2 the job could not be done in full.",
		Version: buildInfo().String(), SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: a.prepare,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	a.flags.addCommon(root.PersistentFlags())
	root.AddCommand(a.checkCommand(), a.planCommand(), a.applyCommand(), a.runCommand(), a.devCommand(), a.statusCommand(),
		a.whyCommand(), a.explainCommand(), a.auditCommand(), a.baselineCommand(), a.initCommand(),
		a.fleetCommand(), a.claimsCommand(), a.staleCommand(),
		a.testCommand(), a.policyCommand(), a.pluginCommand(), a.versionCommand())
	return root
}

func (a *app) prepare(cmd *cobra.Command, args []string) error {
	level := hclog.LevelFromString(a.flags.logLevel)
	if level == hclog.NoLevel {
		return fmt.Errorf("--log-level %q is not one of trace, debug, info, warn, error, off", a.flags.logLevel)
	}
	a.log = a.newLog(level)

	formats := []string{"text", "json"}
	switch cmd.Name() {
	case string(report.Check):
		formats = append(formats, "github", "junit", "sarif")
	case "test":
		formats = append(formats, "junit")
	case "audit":
		formats = append(formats, "markdown")
	}
	if !slices.Contains(formats, a.flags.format) {
		return fmt.Errorf("--format %q is not one of %s", a.flags.format, strings.Join(formats, ", "))
	}
	return a.flags.check(cmd.Flags(), args)
}

func (a *app) newLog(level hclog.Level) hclog.Logger {
	return logs.Redacted(hclog.New(&hclog.LoggerOptions{Output: a.stderr, Level: level, JSONFormat: a.flags.logJSON}))
}

// detachLog makes the process independent of whoever reads its standard error, at the price of the lines that
// they miss. It is for daemons. Any other command waits for its reader, and loses no line.
func (a *app) detachLog() {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a write to a reader that has gone then only fails
	a.logOutput = outbox.NewWriter("the log", a.stderr, nil)
	a.stderr = a.logOutput
	a.log = a.newLog(a.log.GetLevel())
	a.logOutput.Log = a.log
	log.SetFlags(0) // libraries such as net/http write to the standard logger
	log.SetOutput(a.log.StandardWriter(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}))
}

// runFunc is the function of a command.
type runFunc = func(*cobra.Command, []string) error

// agentWork is the work of a command that needs the configuration and its agent.
type agentWork func(ctx context.Context, c config.Config, agent *consul.Provider, args []string) error

// withAgent makes the function of a command that registers nothing. Its agent may be behind a gateway.
func (a *app) withAgent(work agentWork) runFunc { return a.connected(work, true) }

// withOwnAgent makes the function of a command that runs an engine on the agent, and so refuses a gateway.
func (a *app) withOwnAgent(work agentWork) runFunc { return a.connected(work, false) }

func (a *app) connected(work agentWork, allowGateway bool) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.flags.load()
		if err != nil {
			return err
		}
		c.Services.Consul.AllowGateway = allowGateway // in the configuration, for any other client that work makes
		agent, err := consul.New(c.Services.Consul)
		if err != nil {
			return err
		}
		defer agent.Close()
		return work(cmd.Context(), c, agent, args)
	}
}

// withTwoDashes accepts -config for --config, as Consul's own commands do.
func withTwoDashes(root *cobra.Command, args []string) []string {
	args = slices.Clone(args)
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		name, _, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		flag := findFlag(root, name)
		if !strings.HasPrefix(args[i], "-") || flag == nil && name != "help" && name != "version" {
			continue
		}
		if !strings.HasPrefix(args[i], "--") {
			args[i] = "-" + args[i]
		}
		if flag != nil && flag.NoOptDefVal == "" && !hasValue {
			i++ // its value
		}
	}
	return args
}

func findFlag(cmd *cobra.Command, name string) *pflag.Flag {
	flag := cmd.Flag(name)
	for _, sub := range cmd.Commands() {
		flag = cmp.Or(flag, findFlag(sub, name))
	}
	return flag
}
