package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/internal/audit"
)

// untriedPeriod is how often a member looks whether the instances that a stage changes have been registered again.
const untriedPeriod = 500 * time.Millisecond

// reportStage writes the report for a roll-out that has reached this member, and again if it changes.
func (m *Member) reportStage(ctx context.Context, name string, p Pointer) error {
	if p.Stage == nil || !p.Reaches(name) {
		return nil
	}
	if m.stageRead != p.Serial { // each pointer has a report mended that was lost or damaged
		if err := m.recallStage(ctx, name); err != nil {
			return err
		}
		m.stageRead = p.Serial
	}
	if slices.ContainsFunc(m.stage.watched(), isUntried) {
		if m.stage.noteTried(m.Host.Submissions()) {
			m.isStageSent = false
		}
		m.lookAgain.Reset(untriedPeriod)
	}
	if failure := cmp.Or(m.stage.Failure, firstError(m.stage.Effects), m.failures.firstOfRelease()); failure != m.stage.Failure {
		m.stage.Failure, m.isStageSent = failure, false
	}
	if m.isStageSent {
		return nil
	}
	err := m.writeReport(ctx, name, stageReport, m.stage)
	m.isStageSent = err == nil
	return err
}

// recallStage compares the report with KV. If the release came before a restart, only KV knows what it has changed.
func (m *Member) recallStage(ctx context.Context, name string) error {
	stored, err := m.readReport(ctx, name, stageReport)
	if err != nil {
		return err
	}
	isStored := stored.damage == nil && stored.Serial == m.stage.Serial
	m.isStageSent = m.isStageSent && isStored
	if m.isStageKnown {
		return nil
	}
	if isStored && stored.Error == "" {
		m.stage, m.isStageSent = stored.Report, true
	} else if planned, err := m.readReport(ctx, name, planReport); err != nil {
		return err
	} else if planned.Release == m.stage.Release { // the process ended between the swap and its report
		m.stage.Healthy, m.stage.OtherWatched, m.stage.FailsWithinMS = planned.Healthy, planned.OtherWatched, planned.FailsWithinMS
		m.failures.excuseFound(planned.Findings)
	}
	m.failures.excuseFound(m.stage.Findings)
	m.isStageKnown = true
	return nil
}

func firstError(e Effects) string {
	if i := slices.IndexFunc(e.Findings, func(f audit.Finding) bool { return f.Kind == audit.Error }); i >= 0 {
		return fmt.Sprintf("%s, on %s: %s", cmp.Or(e.Findings[i].Hook, "registrar"), e.Findings[i].Service, e.Findings[i].Message)
	}
	return ""
}
