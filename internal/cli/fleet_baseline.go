package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/baseline"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// maxBaselineRounds bounds how often one apply extends a baseline. A second round is needed when a check that is
// no longer rejected gives other hooks something to find, or when reports were cut.
const maxBaselineRounds = 5

// planAndExtendBaseline adds to the release's baseline what its plan lacks, and then packs and plans it again.
// It notes in added all that it has written.
func (a *app) planAndExtendBaseline(
	ctx context.Context, p *publication, added *fleet.Additions,
) (report.FleetPlan, error) {
	path := filepath.Join(p.dir, baseline.FileName)
	for round := 0; ; round++ {
		plan, err := a.planWithMembers(ctx, p)
		if err != nil || plan.Fails() || plan.Baseline.IsEmpty() || round == maxBaselineRounds {
			return plan, err
		}
		isChanged, err := extendBaseline(path, plan.Baseline)
		if err != nil {
			return plan, fmt.Errorf("the baseline cannot be extended, and without that ratchet would refuse services "+
				"that run, so nothing was rolled out; `registrar fleet plan` lists them: %w", err)
		} else if !isChanged {
			return plan, nil
		}
		added.Violations = append(added.Violations, plan.Baseline.Violations...)
		added.Unseen = append(added.Unseen, plan.Baseline.Unseen...)
		printer := report.NewPrinter(a.progress())
		printer.Line(report.Bold, "added to %s, so that ratchet tolerates what runs today; commit that file:", path)
		printer.Additions(plan.Baseline)
		printer.Line(report.Plain, "")
		_ = printer.Flush() // the work goes on unwatched

		if p.ref.URL != "" {
			return plan, errors.New("--url serves the release without those entries, so nothing was rolled out; " +
				"run `registrar fleet pack` again, serve its file, and repeat this command")
		}
		packed, err := a.pack(ctx, p.link.config, p.dir)
		if err != nil {
			return plan, err
		}
		p.hooks.Close()
		p.packedRelease = packed
	}
}

func extendBaseline(path string, additions fleet.Additions) (isChanged bool, _ error) {
	file, err := baseline.Read(path)
	if err != nil {
		return false, err
	}
	var violations []model.Violation
	for _, v := range additions.Violations {
		violations = append(violations,
			model.Violation{Service: v.Service, Namespace: v.Namespace, Hook: v.Hook, Message: v.Message})
	}
	var unseen []baseline.Name
	for _, name := range additions.Unseen {
		unseen = append(unseen, baseline.NewName(name.Service, name.Namespace))
	}
	if file.Add(violations, unseen).IsEmpty() {
		return false, nil
	}
	return true, file.Write(path)
}
