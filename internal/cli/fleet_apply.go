package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/policy-registrar/registrar/internal/baseline"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// applied is the JSON of `fleet apply`.
type applied struct {
	Release string `json:"release"`
	// Outcome is "rolled out", "unchanged", "rolled back" or "stopped". The last two have a reason,
	// as has a roll-out that has left members behind.
	Outcome string `json:"outcome"`
	Reason  string `json:"reason,omitempty"`
	// Added is what this command has added to the release's baseline.
	Added fleet.Additions `json:"added,omitzero"`
	// Plan is nil unless this command has planned.
	Plan *report.FleetPlan `json:"plan,omitempty"`
}

func (a *app) fleetApplyCommand() *cobra.Command {
	var f publishFlags
	var cmd *cobra.Command
	cmd = &cobra.Command{
		Use: "apply DIR", Short: "Plan a release, ask, and roll it out in stages; roll it back if it does harm", Args: cobra.ExactArgs(1),
		RunE: a.withFleet(func(ctx context.Context, link *fleetLink, args []string) (err error) {
			if f.rollout.Stages, err = checkStages(f.rollout.Stages); err != nil {
				return err
			} else if f.rollout.Watch < 0 {
				return errors.New("--watch must not be below zero")
			} else if err := fleet.CheckNote(f.rollout.Note); err != nil {
				return fmt.Errorf("--note: %w", err)
			}
			f.rollout.Catalog, f.rollout.FitWatch = link.agent, !cmd.Flags().Changed("watch")
			result := applied{Outcome: "rolled out"}
			err = a.publish(ctx, link, f, args[0], func(ctx context.Context, p *publication) error {
				return a.rollOut(ctx, p, f, &result)
			})
			if err != nil && ctx.Err() != nil {
				err = errors.New("interrupted; a stage that has begun stays as it is. Run the command again to go on, or run `registrar fleet rollback`")
			}
			return a.finishApply(result, err)
		}),
	}
	f.addRelease(cmd.Flags())
	f.addYes(cmd.Flags())
	cmd.Flags().IntSliceVar(&f.rollout.Stages, "stages", []int{1, 10, 50, 100}, "the `percentages` of members in each stage")
	cmd.Flags().DurationVar(&f.rollout.Watch, "watch", 30*time.Second, "how long each stage is watched; without this flag, longer if a changed check needs that to fail")
	cmd.Flags().BoolVar(&f.rollout.Accept, "accept", false, "override the brakes, and go on with what could not be tried")
	cmd.Flags().StringVar(&f.rollout.Note, "note", "", "`text` that \"fleet history\" shows for this release")
	return cmd
}

// checkStages adds the last stage if it is left out.
func checkStages(stages []int) ([]int, error) {
	before := 0
	for _, percent := range stages {
		if percent <= before || percent > 100 {
			return nil, errors.New("--stages must be rising percentages from 1 to 100, such as 1,10,50,100")
		}
		before = percent
	}
	if before < 100 {
		stages = append(stages, 100)
	}
	return stages, nil
}

func (a *app) rollOut(ctx context.Context, p *publication, f publishFlags, result *applied) error {
	result.Release = p.ref.Digest
	pointer, name := p.current.Pointer, fleet.Short(p.ref.Digest)
	lacksIt := func(m fleet.Listed) bool { return !m.Down && m.Release != p.ref.Digest }
	switch {
	case pointer.Stage != nil && pointer.Release.Digest == p.ref.Digest:
		if err := a.confirm(ctx, f.yes, "Release %s has reached %d%%. Go on?", name, pointer.Stage.Percent); err != nil {
			return err
		}
		a.say(report.Plain, "resuming the roll-out of release %s", name)
		return p.Resume(ctx, p.current, p.archive, f.rollout)
	case pointer.Release == p.ref && p.isServed(ctx) && p.hasSigned(ctx) && !p.current.IsOutrun() &&
		!slices.ContainsFunc(p.current.Members, lacksIt):
		result.Outcome = "unchanged"
		if f.rollout.Note != "" && f.rollout.Note != pointer.Note {
			a.say(report.Yellow, "the note is not kept, since nothing is published")
		}
		return nil
	}
	plan, err := a.planAndExtendBaseline(ctx, p, &result.Added)
	if err != nil {
		return err
	}
	result.Release, name = p.ref.Digest, fleet.Short(p.ref.Digest)
	result.Plan = &plan
	if err := report.Write(a.progress(), "text", plan, plan.Print); err != nil {
		return err
	} else if plan.Fails() {
		return errors.New("the release fails on some members, so nothing was changed in the fleet")
	} else if err := plan.Brake(p.link.config.Hooks.Brake.MovesAllowed()); err != nil && !f.rollout.Accept {
		return fmt.Errorf("%w, so nothing was changed; if it is meant, apply it with --accept", err)
	}
	if err := a.confirm(ctx, f.yes, "Roll release %s out to %s?", name, report.Count(plan.Members, "member")); err != nil {
		return err
	}
	return p.Begin(ctx, p.current, p.ref, plan.Plan, f.rollout)
}

func (a *app) finishApply(result applied, err error) error {
	name := fleet.Short(result.Release)
	if rolledBack, isRolledBack := errors.AsType[*fleet.RolledBack](err); isRolledBack {
		result.Outcome, result.Reason, err, a.status = "rolled back", rolledBack.Reason, nil, report.ExitRefused
		a.say(report.Red, "release %s is rolled back: %s", name, result.Reason)
	} else if _, isComplete := errors.AsType[*fleet.LeftBehind](err); isComplete {
		result.Reason = err.Error()
		a.say(report.Bold, "release %s is in force on the other members", name)
	} else if err != nil {
		result.Outcome, result.Reason = "stopped", report.Problems(err)[0].Message
	} else if result.Outcome == "unchanged" {
		a.say(report.Bold, "release %s is in force already", name)
	} else {
		a.say(report.Bold, "release %s is in force", name)
	}
	if !result.Added.IsEmpty() && result.Outcome != "rolled out" {
		a.say(report.Yellow, "%s keeps what was added, and the release is not in force; "+
			"commit the file for the next apply, or revert it", baseline.FileName)
	}
	if a.flags.format == "json" {
		return errors.Join(err, report.WriteJSON(a.stdout, result))
	}
	return err
}

// confirm returns nil if the answer on standard input is yes.
func (a *app) confirm(ctx context.Context, isGiven bool, format string, args ...any) error {
	if isGiven {
		return nil
	}
	_, _ = fmt.Fprintf(a.stderr, format+" [y/N] ", args...)
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answers <- line
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case answer := <-answers:
		if answer == "" {
			_, _ = fmt.Fprintln(a.stderr)
			return errors.New("nobody has answered, so nothing was changed in the fleet; give --yes")
		} else if !slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))) {
			return errors.New("nothing was changed in the fleet")
		}
		return nil
	}
}
