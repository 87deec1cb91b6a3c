package fleet

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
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

	if name != m.reportsAs {
		m.reportsAs, m.answered, m.stageRead = name, 0, 0
	}
	if m.unstored != nil {
		_, _ = m.keep(m.unstored) // it notes the problem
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
	return isDone && unsent == nil && m.unstored == nil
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
		m.stage, m.isStageKnown, m.isStageSent = Report{Serial: p.Stage.Rollout, Release: p.Release.Digest}, false, false
		m.failures.excuseRecent()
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
	m.failures.excuseRecent()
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
		m.stage.Effects, m.isStageKnown, m.isStageSent = effects, true, false
		m.stage.setError(err)
		m.failures.excuseFound(effects.Findings)
	}
	if err != nil {
		_, mayPass := errors.AsType[*UnableError](err)
		if !mayPass {
			m.refusedSerial = p.Serial
		}
		m.setProblem(aboutRelease, fmt.Errorf(releaseProblem+"%s is not in force: %w", Short(want.Digest), err))
		return !mayPass
	}
	m.failures.forget()
	m.noteInForce(want, p)
	return true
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
		return Unpacked{}, &UnableError{err}
	}
	return m.keep(archive)
}

// keep stores a release. One for which there is no room stays a problem, and is tried again, so that `fleet status` tells.
func (m *Member) keep(archive []byte) (Unpacked, error) {
	unpacked, err := m.Disk.Keep(archive)
	m.unstored = nil
	ofDisk, isOfDisk := errors.AsType[syscall.Errno](err)
	if !isOfDisk {
		m.setProblem(aboutCandidate, nil)
		return unpacked, err
	}
	// The path is that of a temporary file, which differs at each try.
	m.unstored, err = archive, fmt.Errorf("it cannot store a release in its data_dir: %w", ofDisk)
	m.setProblem(aboutCandidate, err)
	return unpacked, &UnableError{err}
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
		err = &UnableError{fmt.Errorf("the candidate is refused: %w", err)}
	} else {
		m.candidate = candidate.Release
		m.Disk.removeAllBut(m.state.InForce, m.state.Before, m.candidate)
		unpacked, err = m.obtain(ctx, candidate.Release)
	}
	if err == nil {
		report.Effects, err = m.Host.Preview(ctx, unpacked, candidate.previewTime())
	}
	report.setError(err)
	if err = m.writeReport(ctx, name, planReport, report); err == nil {
		m.answered = stored.ModifyIndex
	}
	return err
}
