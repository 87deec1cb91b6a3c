package cli

import (
	"cmp"

	"io"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/daemon"
	"github.com/policy-registrar/registrar/internal/support/outbox"
	"github.com/policy-registrar/registrar/provider/consul"
)

func (a *app) devCommand() *cobra.Command {
	var printed *outbox.Writer
	cmd := a.daemonCommand(func(opts *daemon.Options) {
		printed = outbox.NewWriter("the list of decisions", a.stdout, a.log)
		load := opts.Load
		opts.Load = func() (config.Config, error) {
			c, err := load()
			c.PIDFile, c.DecisionLog = a.flags.pidFile, a.flags.decisionLog // the file's may be a running daemon's
			return onlyLocal(c), err
		}
		opts.Decided = func(_ model.SourceInfo, d model.Decision) {
			printed.Post(report.FormatDecision(a.stdout, d), func() {})
		}
		opts.Listening = func(at daemon.Addresses) { a.printWelcome(printed, at) }
		opts.KeepHooks = false // a broken policy should fail the trial
	})
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		err := run(cmd, paths)
		if printed != nil {
			printed.Close()
		}
		return err
	}
	cmd.Use, cmd.Short = "dev [PATH...]", "Run on the built-in catalog, with nothing else installed"
	cmd.Long = "Run with every source on the built-in catalog and the gateway before it, and print each decision.\nNo Consul agent is contacted."
	return cmd
}

// onlyLocal lets a production configuration be tried with no chance of touching its Consul, or of paging anyone.
func onlyLocal(c config.Config) config.Config {
	c.UseLocal()
	c.Watches = nil
	c.Hooks.Brake.MaxMoved = cmp.Or(c.Hooks.Brake.MaxMoved, new(100)) // a trial has no traffic to lose
	c.Services.Consul, c.Services.Providers = consul.Options{}, map[string]string{}
	for _, name := range c.Services.SourceNames() {
		c.Services.Providers[name] = config.LocalProvider
	}
	c.GatewayProvider, c.Fleet = config.LocalProvider, nil
	if c.Gateway == nil {
		c.Gateway = config.DefaultGateway("127.0.0.1:8501")
	}
	return c
}

func (a *app) printWelcome(to io.Writer, at daemon.Addresses) {
	p := report.NewPrinter(a.stdout) // for its choice of colour
	p.Reset(to)
	p.Line(report.Bold, "gateway  %s", at.Gateway)
	p.Line(report.Bold, "catalog  %s", at.Catalog)
	p.Line(report.Bold, "dns      %s", at.DNS)
	if at.Admin != "" {
		p.Line(report.Bold, "status   http://%s/", at.Admin)
	}
	p.Line(report.Plain, "Try:")
	p.Line(report.Plain, `  curl -X PUT -d '{"Name": "api", "Port": 80, "Tags": ["team-ops"]}' http://%s/v1/agent/service/register`, at.Gateway)
	p.Line(report.Plain, "  curl http://%s/v1/catalog/services", at.Catalog)
	_ = p.Flush()
}
