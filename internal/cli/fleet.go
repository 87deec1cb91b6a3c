package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/provider/consul"
)

func (a *app) fleetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "fleet", Short: "Preview, roll out and watch one release of hooks across a datacenter", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		a.fleetStatusCommand(), a.fleetHistoryCommand(), a.fleetPlanCommand(), a.fleetApplyCommand(), a.fleetRollbackCommand(),
		a.fleetPackCommand(),
	)
	return cmd
}

// fleetLink is a command's way to a fleet.
type fleetLink struct {
	fleet.Fleet
	config config.Config
	agent  *consul.Provider
	trust  fleet.Trust
}

// linkToFleet uses the default prefix, and checks no signature, for a configuration without a fleet block.
func linkToFleet(c config.Config, agent *consul.Provider) (*fleetLink, error) {
	settings := c.Fleet
	if settings == nil {
		settings = config.DefaultFleet()
	}
	trust, err := settings.ReadTrust()
	return &fleetLink{Fleet: fleet.Fleet{Settings: *settings, KV: consulapi.Client{Consul: agent}}, config: c, agent: agent, trust: trust}, err
}

// withFleet makes a command's function of work on the fleet of the configuration.
func (a *app) withFleet(work func(ctx context.Context, link *fleetLink, args []string) error) runFunc {
	return a.withAgent(func(ctx context.Context, c config.Config, agent *consul.Provider, args []string) error {
		link, err := linkToFleet(c, agent)
		if err != nil {
			return err
		}
		return work(ctx, link, args)
	})
}

func (l *fleetLink) noMembers() error {
	return fmt.Errorf("no member of the fleet %q is registered as the service %q, or the token may not read it; start `registrar run` with a fleet block", l.Prefix, l.Service)
}

// isOpenToAnyone is false if that cannot be told.
func (l *fleetLink) isOpenToAnyone(ctx context.Context) bool {
	opts := l.config.Services.Consul
	opts.Token, opts.TokenFile = "", ""
	anonymous, err := consul.New(opts)
	if err != nil {
		return false
	}
	defer anonymous.Close()
	isOpen, _ := l.IsOpenTo(ctx, consulapi.Client{Consul: anonymous})
	return isOpen
}

func (a *app) fleetPackCommand() *cobra.Command {
	return &cobra.Command{
		Use: "pack DIR FILE", Short: "Write a release as the archive that --url must serve", Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.flags.load()
			if err != nil {
				return err
			}
			packed, err := a.pack(cmd.Context(), c, args[0])
			if err != nil {
				return err
			}
			defer packed.hooks.Close()
			if err := checkArchivePath(c, args[0], args[1]); err != nil {
				return err
			} else if err := os.WriteFile(args[1], packed.archive, 0o644); err != nil {
				return err
			}
			if a.flags.format == "json" {
				return report.WriteJSON(a.stdout, packed.ref)
			}
			_, err = fmt.Fprintf(a.stdout, "release %s, %s\n", fleet.Short(packed.ref.Digest), report.Count(packed.ref.Size, "byte"))
			return err
		},
	}
}
