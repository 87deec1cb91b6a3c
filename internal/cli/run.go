package cli

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/daemon"
	"github.com/policy-registrar/registrar/internal/source/docker"
	"github.com/policy-registrar/registrar/internal/source/file"
)

func (a *app) runCommand() *cobra.Command { return a.daemonCommand(func(*daemon.Options) {}) }

func (a *app) daemonCommand(adjust func(*daemon.Options)) *cobra.Command {
	var followDocker bool
	cmd := &cobra.Command{
		Use:   "run [PATH...]",
		Short: "Converge for ever: watch, reload, repair, remove",
		Long: "Converge for ever on PATH and the sources of --config.\n\n" +
			"Changed policies, plugins and configuration are reloaded, as they are on SIGHUP.\nStopping leaves services registered.",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if slices.Contains(paths, file.Stdin) {
				return errors.New("run cannot follow standard input; use apply")
			}
			a.detachLog()
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			defer signal.Stop(hangups)
			opts := daemon.Options{
				ConfigFile: a.flags.config, Reload: hangups, Version: buildInfo().Version, KeepHooks: true,
				Stdout: a.stdout, Log: a.log, LogLost: a.logOutput.Lost,
				Load: func() (config.Config, error) {
					c, err := a.flags.load()
					if len(paths) > 0 {
						c.Services.Files = append(c.Services.Files, a.flags.pathSource(&c.Services, paths, daemonSource))
					}
					if followDocker && len(c.Services.Docker) == 0 {
						c.Services.Docker = []docker.Options{{Name: "docker"}}
					}
					return c, errors.Join(err, c.File.RefuseBlank())
				},
			}
			adjust(&opts)
			return daemon.Run(cmd.Context(), opts)
		},
	}
	cmd.Flags().BoolVar(&followDocker, "docker", false, "register the containers of the Docker engine, as the source \"docker\"")
	cmd.Flags().StringVar(&a.flags.pidFile, "pid-file", "", "write the process ID to this `file` while running")
	a.flags.addAdminAddr(cmd.Flags())
	a.flags.addPaths(cmd.Flags())
	a.flags.addAdopt(cmd.Flags())
	a.flags.addAccept(cmd.Flags())
	a.flags.addDecisionLog(cmd.Flags())
	return cmd
}
