package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

func (a *app) fleetStatusCommand() *cobra.Command {
	var catalogTime time.Duration
	cmd := &cobra.Command{
		Use: "status", Short: "Show the members, and count what is refused, outdated, critical or not yet governed", Args: cobra.NoArgs,
		RunE: a.withFleet(func(ctx context.Context, link *fleetLink, _ []string) error {
			s, err := link.Status(ctx, link.trust)
			if err != nil {
				return err
			}
			if len(s.Members) == 0 {
				s.Problems = append(s.Problems, link.noMembers().Error())
			}
			if link.isOpenToAnyone(ctx) {
				s.Warnings = append(s.Warnings, fmt.Sprintf("anyone may write the prefix %q without a token, "+
					"and so take claims and forge reports; protect it with ACLs", link.Prefix))
			}
			facts := datacenter.Facts{Fleet: &s, NomadServices: link.config.NomadServices()}
			if facts.Refusals, err = link.ReadRefusals(ctx); err != nil {
				facts.Unseen = append(facts.Unseen, redact.Text(err.Error()))
			}
			gap := link.readCatalog(ctx, &facts, catalogTime)
			if gap != "" {
				facts.Unseen = append(facts.Unseen, gap)
			}
			view := report.NewFleetStatus(datacenter.Build(facts), gap == "")
			a.status = report.FleetExit(view.Status)
			return report.Write(a.stdout, a.flags.format, view, func(p *report.Printer) { p.FleetStatus(view) })
		}),
	}
	cmd.Flags().DurationVar(&catalogTime, "timeout", 10*time.Second, "how long reading the catalog may take; 0 leaves it out")
	return cmd
}

// readCatalog adds as much of the catalog as it can, and says what is missing.
func (l *fleetLink) readCatalog(ctx context.Context, facts *datacenter.Facts, within time.Duration) (gap string) {
	if within <= 0 {
		return "the catalog was not read, since --timeout is not above zero"
	}
	reading, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	var err error
	if facts.Catalog, err = l.agent.Catalog(reading); err != nil && reading.Err() != nil {
		return fmt.Sprintf("the catalog was not read in full within %s; give a longer --timeout", within)
	} else if err != nil {
		return "the catalog cannot be read in full: " + redact.Text(err.Error())
	}
	everyService, everyNode := consulapi.Right{Resource: "service", Access: "read"}, consulapi.Right{Resource: "node", Access: "read"}
	if seesAll, _ := l.KV.Permits(ctx, everyService, everyNode); !seesAll {
		return `the token may not read every service and node; give it service_prefix "" and node_prefix "" to read`
	}
	return ""
}

func (a *app) fleetHistoryCommand() *cobra.Command {
	return &cobra.Command{
		Use: "history", Short: "List the last releases and rollbacks, with their notes and what became of them", Args: cobra.NoArgs,
		RunE: a.withFleet(func(ctx context.Context, link *fleetLink, _ []string) error {
			history, err := link.History(ctx, link.trust)
			if err != nil {
				return err
			}
			result := struct {
				History []fleet.HistoryEntry `json:"history"`
			}{history}
			return report.Write(a.stdout, a.flags.format, result, func(p *report.Printer) { p.FleetHistory(history) })
		}),
	}
}
