package fleet_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func (l *lab) status() fleet.Status {
	l.t.Helper()
	s, err := l.Status(l.t.Context(), nil)
	testenv.Must(l.t, err)
	return s
}

func (l *lab) wantPhase(want fleet.Phase, texts ...string) {
	l.t.Helper()
	got := l.status().Progress
	if got.Phase != want {
		l.t.Errorf("the progress is %+v, want %s", got, want)
	}
	testenv.WantText(l.t, got.Summary+"; "+got.Detail, texts...)
}

func TestAStageIsRollingOutOnlyWhileItsPublisherRuns(t *testing.T) {
	l := newLab(t)
	l.join(2)
	l.wantPhase(fleet.NoRelease)
	r := l.pack("one")
	l.applyUntil("stage 50%", r, 50, 100)
	l.wantPhase(fleet.Halted, "has halted at 50%", "run `registrar fleet apply` again")

	p, phases := l.publisher(), []fleet.Phase{}
	on(p, "stage 50%", func() { // an outage ends its session, and it goes on
		lock, err := l.KV.Get(t.Context(), l.Key(fleet.PublisherKey))
		testenv.Must(t, err)
		phases = append(phases, l.status().Progress.Phase)
		_, err = l.agent.Session().Destroy(lock.Session, nil)
		testenv.Must(t, err)
		testenv.Poll(func() bool { return l.status().Progress.Phase == fleet.RollingOut })
		phases = append(phases, l.status().Progress.Phase)
	})
	testenv.Must(t, apply(t.Context(), p, r, l.stages(50, 100)))
	if !slices.Equal(phases, []fleet.Phase{fleet.RollingOut, fleet.RollingOut}) {
		t.Errorf("before and after the lock was lost: %q", phases)
	}
	l.wantPhase(fleet.InForce)
}

func TestARollbackIsNotCompleteWhileAMemberThatIsDownHasTheRelease(t *testing.T) {
	l := newLab(t)
	l.Optional = true
	members := l.join(2)
	r := l.release("one")
	l.awaitMembers("both have it", 2, func(m fleet.Listed) bool { return m.Release == r.Digest })
	l.takeDown(members[1])
	testenv.WantError(t, l.publisher().Rollback(t.Context(), l.current()), "still in force on lab/m1")
	l.wantPhase(fleet.RollingBack, "is not complete", "still on lab/m1 (down)")

	l.start(members[1].MemberOptions)
	l.awaitMembers("both have left it", 2, func(m fleet.Listed) bool { return m.Release == "" })
	l.wantPhase(fleet.Undone)
}

func TestTheHistorySaysWhatBecameOfEachRelease(t *testing.T) {
	l := newLab(t)
	l.join(2)
	publish := func(content string) {
		rollout := l.stages(100)
		rollout.Note = "note " + content
		testenv.Must(t, apply(t.Context(), l.publisher(), l.pack(content), rollout))
	}
	want := func(lines ...string) {
		t.Helper()
		history, err := l.History(t.Context(), nil)
		testenv.Must(t, err)
		var got []string
		for _, entry := range history {
			got = append(got, fmt.Sprintf("%s|%d|%s|%s", entry.Outcome, entry.Percent, entry.Note, entry.Reason))
		}
		if !slices.Equal(got, lines) {
			t.Errorf("the history is %q, want %q", got, lines)
		}
	}
	want()
	publish("a")
	publish("b")
	l.applyUntil("stage 50%", l.pack("c"), 50, 100)
	want("halted|50||", "in force|0|note b|", "replaced|0|note a|")

	const why = "it was rolled back by ann"
	l.rollback()
	l.rollback()
	want("rollback|0||"+why, "rollback|0||"+why, "rolled back|50||"+why, "rolled back|0|note b|"+why, "in force|0|note a|")
	publish("b")
	want("in force|0|note b|", "rollback|0||"+why, "rollback|0||"+why, "rolled back|50||"+why, "rolled back|0|note b|"+why, "replaced|0|note a|")
}
