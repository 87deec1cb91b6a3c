package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/stale"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/why"
	"github.com/policy-registrar/registrar/provider/consul"
)

func (a *app) whyCommand() *cobra.Command {
	var files statusFiles
	cmd := &cobra.Command{
		Use: "why NAME", Short: "Say why a service is, or is not, healthy in Consul, from any host", Args: cobra.ExactArgs(1),
		Long: "Say why a service is, or is not, healthy in Consul: where it is refused and by which rule, or which check fails.\n\n" +
			"It needs only CONSUL_HTTP_ADDR, best that of a gateway, and a CONSUL_HTTP_TOKEN that may read the service.\n\n" +
			"Exit status: 0 every instance is healthy; 1 one is refused or unwell; 2 one is failing or in conflict, or none was found.",
		RunE: a.withAgent(func(ctx context.Context, c config.Config, agent *consul.Provider, args []string) error {
			if args[0] == "" {
				return errors.New("the name is empty")
			}
			answer, err := why.Ask(ctx, args[0], a.whyOptions(c, agent, files))
			if err != nil {
				return err
			}
			a.status = report.WhyExit(answer)
			return report.Write(a.stdout, a.flags.format, answer, func(p *report.Printer) { p.Why(answer, time.Now()) })
		}),
	}
	a.addAdminFlags(cmd.Flags(), &files)
	return cmd
}

func (a *app) whyOptions(c config.Config, agent *consul.Provider, files statusFiles) why.Options {
	opts := why.Options{
		Agent: agent, NomadServices: c.NomadServices(),
		Fleet: fleet.Settings{Prefix: fleet.DefaultPrefix, Service: fleet.DefaultService},
		Stale: stale.Options{Agent: c.Services.Consul, CriticalFor: time.Hour},
		Local: func(ctx context.Context) (status.Status, error) {
			client, err := a.adminClient(files)
			if err != nil {
				return status.Status{}, err
			}
			return client.Details(ctx)
		},
	}
	if c.Fleet != nil {
		opts.Fleet = *c.Fleet
	}
	if path, err := stale.HistoryPath(c.DataDir, c.Services.Consul.Address); err == nil {
		opts.Stale.History, _ = stale.LoadHistory(path) // without one, what has long been critical is called critical
	}
	return opts
}
