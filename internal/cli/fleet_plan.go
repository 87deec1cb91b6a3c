package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/shared"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/support/text"
	"github.com/policy-registrar/registrar/provider/consul"
)

func (a *app) fleetPlanCommand() *cobra.Command {
	var f publishFlags
	cmd := &cobra.Command{
		Use: "plan DIR", Args: cobra.ExactArgs(1),
		Short: "Show what a release would deny or rewrite in the datacenter, and change nothing",
		RunE: a.withFleet(func(ctx context.Context, link *fleetLink, args []string) error {
			plan, err := a.planRelease(ctx, link, f, args[0])
			if err != nil {
				return err
			}
			a.status = plan.ExitStatus(f.rollout.SkipSilent)
			return report.Write(a.stdout, a.flags.format, plan, plan.Print)
		}),
	}
	f.addRelease(cmd.Flags())
	return cmd
}

// planRelease asks the members if it may, and otherwise only reads.
func (a *app) planRelease(
	ctx context.Context, link *fleetLink, f publishFlags, dir string,
) (plan report.FleetPlan, err error) {
	if f.signingKey == "" {
		current, err := link.Current(ctx, link.trust)
		if err != nil {
			return plan, err
		}
		if len(link.trust) > 0 || current.IsSigned() || !link.mayPublish(ctx) {
			return a.planFromCatalog(ctx, link, current, dir, f.timeout)
		}
	}
	err = a.publish(ctx, link, f, dir, func(ctx context.Context, p *publication) (err error) {
		plan, err = a.planWithMembers(ctx, p)
		// Before the first release, only the members know that the fleet has a key.
		if err == nil && plan.NeedsKey() {
			plan, err = a.completePlan(ctx, link, p.current, p.packedRelease, fleet.PlanWithoutMembers(p.current, p.ref), f.timeout)
		}
		return err
	})
	return plan, err
}

// mayPublish is true if that cannot be told.
func (l *fleetLink) mayPublish(ctx context.Context) bool {
	may, err := l.KV.Permits(ctx, consulapi.Right{Resource: "key", Segment: l.Key(fleet.PublisherKey), Access: "write"})
	return may || err != nil
}

func (a *app) planFromCatalog(
	ctx context.Context, link *fleetLink, current fleet.Current, dir string, timeout time.Duration,
) (report.FleetPlan, error) {
	packed, err := a.pack(ctx, link.config, dir)
	if err != nil {
		return report.FleetPlan{}, err
	}
	defer packed.hooks.Close()
	if current.Doubt != nil {
		a.say(report.Yellow, "warning: %s", current.Doubt)
	}
	return a.completePlan(ctx, link, current, packed, fleet.PlanWithoutMembers(current, packed.ref), timeout)
}

func (a *app) planWithMembers(ctx context.Context, p *publication) (report.FleetPlan, error) {
	plan, err := p.Plan(ctx, p.current, p.ref, p.archive)
	if err != nil {
		return report.FleetPlan{}, err
	}
	return a.completePlan(ctx, p.link, p.current, p.packedRelease, plan, p.timeout)
}

// completePlan adds what only the catalog can tell.
func (a *app) completePlan(
	ctx context.Context, link *fleetLink, current fleet.Current, release packedRelease, plan fleet.Plan, timeout time.Duration,
) (_ report.FleetPlan, err error) {
	dc := fleet.Datacenter{Claims: shared.Storage{Fleet: link.Fleet}, Nodes: map[model.Key]bool{}, Timeout: timeout}
	dc.Archive, dc.Members = release.archive, current.Members
	for _, m := range current.Members {
		dc.Nodes[fleet.NodeKey(m.Node)] = true
	}
	if dc.Release, err = release.hooks.Alone(link.config.Hooks.Limits); err != nil {
		return report.FleetPlan{}, err
	}
	dc.InForce, _ = hooks.NewChain(hooks.Options{}) // no hooks have no fault
	dc.InForceIsLost = current.Doubt != nil
	if inForce, err := a.loadPublished(ctx, link, current.Pointer.Release); err != nil {
		a.say(report.Yellow, "warning: the release in force cannot be read, so what it denies counts as new: %s", err)
		dc.InForceIsLost = true
	} else if inForce != nil {
		defer inForce.Close()
		if err := release.hooks.KeepsDataOf(inForce); err != nil && current.Doubt == nil {
			return report.FleetPlan{}, err
		}
		if dc.InForce, err = inForce.Alone(link.config.Hooks.Limits); err != nil {
			return report.FleetPlan{}, err
		}
	}
	lock, err := link.KV.Get(ctx, link.Key(fleet.CoordinatorKey))
	if err != nil {
		return report.FleetPlan{}, err
	}
	dc.HasCoordinator = lock.Session != ""

	instances, err := link.wholeCatalog(ctx)
	plan.Ungoverned.Error = text.OfError(err)
	dc.Instances = judgedInCatalog(link.config, instances)
	plan.Complete(ctx, dc)
	return report.FleetPlan{Plan: plan}, ctx.Err()
}

// loadPublished returns nil for no release.
func (a *app) loadPublished(ctx context.Context, link *fleetLink, ref fleet.Ref) (*hookset.Release, error) {
	if ref == (fleet.Ref{}) {
		return nil, nil
	}
	archive, err := link.Fetch(ctx, ref, hookset.Download(link.config.Hooks))
	if err != nil {
		return nil, err
	}
	return a.loadArchive(ctx, link.config, archive)
}

// wholeCatalog returns what it could read, with an error if that may not be all. Consul silently leaves out
// what a token may not read. A right to the empty name comes only from a rule for every name.
func (l *fleetLink) wholeCatalog(ctx context.Context) ([]consul.Instance, error) {
	instances, err := l.agent.Catalog(ctx)
	seesAll, unknown := l.KV.Permits(ctx,
		consulapi.Right{Resource: "service", Access: "read"}, consulapi.Right{Resource: "node", Access: "read"})
	if err == nil && unknown == nil && !seesAll {
		err = errors.New(`the token may not see every instance; give it service_prefix "" and node_prefix "" to read`)
	}
	return instances, err
}
