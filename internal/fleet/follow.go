package fleet

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// follow acts on what is published. It reports false if something may work when it is tried again.
func (m *Member) follow(ctx context.Context, name string, entries []consulapi.Entry) (isDone bool) {
	stored := map[string]consulapi.Entry{}
	for _, entry := range entries {
		entry.Value = append([]byte{}, entry.Value...) // nil stands for a key that is missing
		stored[entry.Key] = entry
	}
	trust, err := m.ReadTrust() // each time, so that a new key needs no restart
	if err != nil {
		m.setProblem(aboutPointer, err)
		return false
	}

	isDone = true
	var unsent error
	pointer, err := m.accept(stored[m.Key(pointerKey)].Value, trust)
	m.setProblem(aboutPointer, err)
	if err == nil && pointer.Serial > 0 {
		isDone = m.converge(ctx, name, pointer)
		unsent = m.reportStage(ctx, name, pointer)
	}
	m.Host.Begin()
	if candidate, found := stored[m.Key(candidateKey)]; found {
		unsent = errors.Join(unsent, m.answer(ctx, name, candidate, trust))
	}
	if unsent != nil {
		unsent = fmt.Errorf("its report cannot be written: %w", unsent)
	}
	if ctx.Err() == nil {
		m.setProblem(aboutReports, unsent)
	}
	return isDone && unsent == nil
}

// accept returns the pointer if it may be followed. It is zero if nothing has ever been published.
func (m *Member) accept(stored []byte, trust Trust) (Pointer, error) {
	p, err := m.open(stored, kindPointer, trust)
	switch {
	case stored == nil && m.state.Serial == 0:
		m.setPointer(Pointer{})
		return Pointer{}, nil
	case stored == nil:
		m.setRefused("")
		return Pointer{}, errors.New("the pointer is gone, so the hooks stay as they are; apply the release again")
	case err == nil && (p.Serial < m.state.Serial || p.Serial == m.state.Serial && fingerprint(stored) != m.state.Fingerprint):
		err = fmt.Errorf("its serial %d is not above %d, which this member has seen, so it is replayed or restored; apply the release again", p.Serial, m.state.Serial)
	}
	if err != nil {
		m.setRefused(fingerprint(stored))
		return Pointer{}, fmt.Errorf("the pointer is refused, and the hooks stay as they are: %w", err)
	}
	m.setPointer(p)
	if p.Serial != m.state.Serial {
		m.state.Serial, m.state.Fingerprint = p.Serial, fingerprint(stored)
		m.save()
	}
	return p, nil
}

func (m *Member) setPointer(p Pointer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.view.Pointer, m.refuses, m.seenSerial = p, "", 0
}

// setRefused takes the fingerprint of a pointer that is not followed, which is empty if there is none.
func (m *Member) setRefused(pointer string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refuses, m.seenSerial = pointer, m.state.Serial
}

func (m *Member) save() {
	err := m.Disk.writeState(m.state)
	if err != nil {
		err = fmt.Errorf("the release in force cannot be recorded, so a restart may begin with an older one: %w", err)
	}
	m.setProblem(aboutDisk, err)
}

// wanted is the release that a pointer asks of this member. It is zero for none.
func (m *Member) wanted(name string, p Pointer) Ref {
	if named := p.For(name); named != (Ref{}) {
		return named
	}
	if p.Undoes == m.state.InForce.Digest {
		return m.state.Before
	}
	return m.state.InForce
}

// releaseProblem begins each problem that keeps a member from the wanted release.
const releaseProblem = "release "

// converge puts the wanted release in force. It reports false if that should be tried again soon.
func (m *Member) converge(ctx context.Context, name string, p Pointer) bool {
	want := m.wanted(name, p)
	m.mu.Lock()
	inForce, mayRetry := m.view.Release, m.mayRetry
	m.mayRetry, m.lacks = false, p.lackedBy(inForce, want)
	m.mu.Unlock()
	if p.Stage != nil && m.stage.Serial != p.Stage.Rollout {
		m.stage, m.stageSent = Report{Serial: p.Stage.Rollout, Release: p.Release.Digest}, nil
		m.forgetFailure()
	}
	switch {
	case want.Digest == inForce:
		m.setProblem(aboutRelease, nil)
		return true
	case want == Ref{} && !m.Optional:
		m.setProblem(aboutRelease, fmt.Errorf(releaseProblem+"%s is rolled back, and stays in force here, since there is none before it and the fleet is not optional", Short(inForce)))
		return true
	case m.refusedSerial == p.Serial && !mayRetry:
		return true
	}

	unpacked, err := m.obtain(ctx, want)
	isFetched := err == nil
	isWatched := p.Stage != nil && want == p.Release
	var within time.Duration // nobody reads a report on a rollback, or on catching up, so they judge nothing first
	if isWatched {
		within = p.previewTime()
	}
	var effects Effects
	if isFetched {
		// Outside a roll-out the fleet has decided, and a brake would only keep this node's services apart from the rest.
		effects, err = m.Host.Swap(ctx, unpacked, within, p.Accept || !isWatched)
	}
	if err != nil && ctx.Err() != nil {
		m.refusedSerial = 0 // it was interrupted, not refused
		return true
	}
	if isWatched {
		effects.Lacking, effects.Covered = nil, nil // only a plan reads them
		m.stage.Effects, m.stage.Error = effects, redact.Text(text.OfError(err))
	}
	if err != nil {
		if isFetched {
			m.refusedSerial = p.Serial
		}
		m.setProblem(aboutRelease, fmt.Errorf(releaseProblem+"%s is not in force: %w", Short(want.Digest), err))
		return isFetched
	}
	m.forgetFailure() // the old release's hooks have run until now
	m.noteInForce(want, p)
	return true
}

func (m *Member) forgetFailure() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failure = ""
}

func (m *Member) noteInForce(now Ref, p Pointer) {
	switch {
	case p.Undoes != "": // what has been rolled back is nothing to go back to
		m.state.Before = Ref{}
	case m.state.InForce.Digest != now.Digest:
		m.state.Before = m.state.InForce
	}
	m.state.InForce = now
	m.save()
	m.Disk.removeAllBut(m.state.InForce, m.state.Before, m.candidate)
	m.mu.Lock()
	m.view.Release, m.lacks = now.Digest, ""
	m.mu.Unlock()
	m.setProblem(aboutRelease, nil)
	m.Log.Info("release in force", "release", Short(now.Digest), "serial", p.Serial)
	signal(m.news)
}

// obtain prefers the disk, so that a rollback needs nothing but its pointer.
func (m *Member) obtain(ctx context.Context, ref Ref) (Unpacked, error) {
	if ref == (Ref{}) {
		return Unpacked{}, nil
	}
	if unpacked, err := m.Disk.unpackKept(ref.Digest); err == nil {
		return unpacked, nil
	}
	archive, err := m.Fetch(ctx, ref, m.Download)
	if err != nil {
		return Unpacked{}, err
	}
	return m.Disk.Keep(archive)
}

// reportStage writes the report for a roll-out that has reached this member, and again if it changes.
func (m *Member) reportStage(ctx context.Context, name string, p Pointer) error {
	if p.Stage == nil || !p.Reaches(name) {
		return nil
	}
	if m.stageRead != p.Serial { // each pointer has a report mended that was lost or damaged
		entry, err := m.KV.Get(ctx, m.reportKey(name, stageReport))
		if err != nil {
			return err
		}
		isBlank := m.stageSent == nil && m.stage.Judged == 0 && m.stage.Error == "" // the release came before a restart, and so may have the report
		if earlier, err := decodeReport(entry); isBlank && err == nil && earlier.Serial == m.stage.Serial && earlier.Error == "" {
			m.stage = earlier
		}
		m.stageSent, m.stageRead = entry.Value, p.Serial
	}
	m.mu.Lock()
	m.stage.Failure = cmp.Or(m.stage.Failure, firstError(m.stage.Effects), m.failure)
	m.mu.Unlock()
	encoded := m.stage.encode(m.ReportSize)
	if bytes.Equal(encoded, m.stageSent) {
		return nil
	}
	err := m.writeReport(ctx, name, stageReport, m.stage)
	if err == nil {
		m.stageSent = encoded
	}
	return err
}

func firstError(e Effects) string {
	if i := slices.IndexFunc(e.Findings, func(f audit.Finding) bool { return f.Kind == audit.Error }); i >= 0 {
		return fmt.Sprintf("%s, on %s: %s", cmp.Or(e.Findings[i].Hook, "registrar"), e.Findings[i].Service, e.Findings[i].Message)
	}
	return ""
}

// answer leaves one report on a candidate.
func (m *Member) answer(ctx context.Context, name string, stored consulapi.Entry, trust Trust) error {
	// Even one that is refused gets an answer, so that its publisher learns why. Nothing else of it is used then.
	candidate, err := m.open(stored.Value, kindCandidate, nil)
	if err != nil || stored.ModifyIndex == m.answered {
		return nil //nolint:nilerr // what is no candidate has no publisher that awaits an answer
	}
	report := Report{Serial: candidate.Serial, Release: candidate.Release.Digest, Anywhere: true}
	var unpacked Unpacked
	if _, err = m.open(stored.Value, kindCandidate, trust); err != nil {
		err = fmt.Errorf("the candidate is refused: %w", err)
	} else {
		m.candidate = candidate.Release
		m.Disk.removeAllBut(m.state.InForce, m.state.Before, m.candidate)
		unpacked, err = m.obtain(ctx, candidate.Release)
	}
	if err == nil {
		report.Effects, err = m.Host.Preview(ctx, unpacked, candidate.previewTime())
	}
	report.Error = redact.Text(text.OfError(err))
	if err = m.writeReport(ctx, name, planReport, report); err == nil {
		m.answered = stored.ModifyIndex
	}
	return err
}
