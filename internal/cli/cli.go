// Package cli is registrar's command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/internal/report"
)

// app is one run of the program.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	log            hclog.Logger
	flags          flags
	// status is the exit status of a command that returns no error.
	status int
}

// Main runs one command and returns its exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	a := &app{stdin: stdin, stdout: stdout, stderr: stderr}
	root := a.rootCommand()
	root.SetArgs(withTwoDashes(root, args))
	if err := root.ExecuteContext(ctx); err != nil {
		_, _ = fmt.Fprintln(stderr, "error:", err)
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
	root.AddCommand(a.checkCommand(), a.planCommand(), a.applyCommand(), a.runCommand(),
		a.explainCommand(), a.auditCommand(), a.testCommand(), a.pluginCommand(), a.versionCommand())
	return root
}

func (a *app) prepare(cmd *cobra.Command, _ []string) error {
	level := hclog.LevelFromString(a.flags.logLevel)
	if level == hclog.NoLevel {
		return fmt.Errorf("--log-level %q is not one of trace, debug, info, warn, error, off", a.flags.logLevel)
	}
	a.log = hclog.New(&hclog.LoggerOptions{Output: a.stderr, Level: level, JSONFormat: a.flags.logJSON})

	formats := []string{"text", "json"}
	if cmd.Name() == string(report.Check) {
		formats = append(formats, "github", "junit", "sarif")
	}
	if !slices.Contains(formats, a.flags.format) {
		return fmt.Errorf("--format %q is not one of %s", a.flags.format, strings.Join(formats, ", "))
	}
	if cmd.Flags().Changed("resync") && a.flags.resync <= 0 {
		return errors.New("--resync must be above zero")
	}
	return nil
}

// withTwoDashes accepts -config for --config, as Consul's own commands do.
func withTwoDashes(root *cobra.Command, args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		if arg == "--" {
			break
		}
		name, _, _ := strings.Cut(strings.TrimPrefix(arg, "-"), "=")
		if strings.HasPrefix(arg, "-") && len(name) > 1 && (name == "help" || name == "version" || hasFlag(root, name)) {
			args[i] = "-" + arg
		}
	}
	return args
}

func hasFlag(cmd *cobra.Command, name string) bool {
	return cmd.Flag(name) != nil || slices.ContainsFunc(cmd.Commands(), func(sub *cobra.Command) bool { return hasFlag(sub, name) })
}
