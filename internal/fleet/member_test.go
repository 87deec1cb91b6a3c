package fleet_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAMemberRegistersAndFollows(t *testing.T) {
	l := newLab(t)
	m := l.join(1)[0]
	l.awaitMembers("it says that it waits", 1, func(m fleet.Listed) bool { return slices.Equal(m.Problems, []string{fleet.AwaitsRelease}) })
	a := l.release("a")
	l.awaitRelease(a, m)
	isListed := func(m fleet.Listed) bool {
		return m.Release == a.Digest && m.Version == "1.0.0" && m.Services == 1 && len(m.Problems) == 0 && !m.Down
	}
	l.awaitMembers("it is listed with its release and counts", 1, isListed)

	status, err := l.Status(t.Context(), nil)
	testenv.Must(t, err)
	if status.Pointer.Release != a.Ref || status.Pointer.Stage != nil || len(status.Problems)+len(status.Ungoverned) > 0 {
		t.Errorf("status: %+v", status)
	}
	other := l.Fleet
	other.Prefix = "other"
	if status, err := other.Status(t.Context(), nil); err != nil || len(status.Members) > 0 || !slices.Equal(status.Ungoverned, []string{node}) {
		t.Errorf("another fleet: %+v, %v", status, err)
	}
}

func TestAMemberKeepsItsReleaseWithoutServers(t *testing.T) {
	l := newLab(t)
	proxy, opts := testenv.NewProxy(t, l.agent), l.options("m")
	opts.KV = connect(t, proxy.Address, "")
	m := l.start(opts)
	a := l.release("a")
	l.awaitRelease(a, m)
	l.takeDown(m)

	proxy.Intercept(noLeader)
	m = l.start(opts)
	l.awaitProblem(m, "the pointer cannot be read")
	l.awaitRelease(a, m)
	b, rollout := l.pack("b"), l.stages(100)
	rollout.SkipSilent = true
	testenv.Must(t, apply(t.Context(), l.publisher(), b, rollout))

	proxy.Intercept(nil)
	l.awaitRelease(b, m)
	l.awaitNoProblem(m)
	if got := m.history(); !slices.Equal(got, []string{a.Digest, b.Digest}) {
		t.Errorf("swaps: %v", got)
	}
}

func TestADamagedDiskIsMended(t *testing.T) {
	l := newLab(t)
	m := l.join(1)[0]
	a := l.release("a")
	for _, file := range []string{"state.json", "releases/" + a.Digest + ".tar.gz"} {
		l.awaitRelease(a, m)
		m.stop()
		testenv.WriteFile(t, filepath.Join(m.Disk.Dir, file), "damaged")
		_, err := m.Disk.Kept()
		testenv.WantError(t, err, "is damaged")
		m = l.start(m.MemberOptions)
		l.awaitRelease(a, m)
		l.awaitNoProblem(m)
		if kept, err := m.Disk.Kept(); err != nil || kept.Digest != a.Digest {
			t.Errorf("after damage to %s: %v, %v", file, kept, err)
		}
	}
}

func TestABadPointerChangesNothing(t *testing.T) {
	l := newLab(t)
	m := l.join(1)[0]
	l.release("a")
	replayed := l.get(pointerKey)
	b := l.release("b")
	good := l.get(pointerKey)
	edit := func(from, to string) []byte { return bytes.ReplaceAll(good, []byte(from), []byte(to)) }
	testenv.Eventually(t, "it has the last pointer", func() bool { return m.View().Pointer.Serial == l.current().Pointer.Serial })
	m.stop()
	m = l.start(m.MemberOptions) // what it has seen outlasts a restart

	for problem, stored := range map[string][]byte{
		"not what registrar writes": []byte("{"),
		"it is not what":            {},
		"has the format 2":          edit(`"format":1`, `"format":2`),
		"is a candidate":            edit(`"kind":"pointer"`, `"kind":"candidate"`),
		`for the prefix "other"`:    edit(`"prefix":"registrar"`, `"prefix":"other"`),
		"names no release":          edit(b.Digest, "../../b"),
		"replayed or restored":      replayed,
		"is not above":              edit(`"kind"`, `"accept":true,"kind"`),
	} {
		l.put(pointerKey, stored)
		l.awaitProblem(m, problem)
		l.put(pointerKey, good)
		l.awaitNoProblem(m)
	}
	if swaps := m.history(); len(swaps) != 2 || m.View().Release != b.Digest {
		t.Errorf("swaps: %v", swaps)
	}

	l.put(pointerKey, replayed)
	testenv.Eventually(t, "a publisher doubts the pointer", func() bool { return l.current().Doubt != nil })
	testenv.WantError(t, l.current().CanRollBack(), "most members refuse")
	l.awaitRelease(l.release("c"), m)
}

func TestALostPrefixChangesNothing(t *testing.T) {
	l := newLab(t)
	members := l.join(2)
	a := l.release("a")
	l.awaitMembers("both are listed with it", 2, func(m fleet.Listed) bool { return m.Release == a.Digest })
	l.deleteTree("published/") // Consul wakes no query for the deletion of a tree above it
	l.deleteTree("")
	l.awaitProblem(members[0], "the pointer is gone")
	testenv.WantError(t, l.current().Doubt, "the pointer is gone")

	// The way back is then each member's own disk.
	b := l.pack("b")
	l.applyUntil("in force on 1", b, 50, 100)
	if len(running(a, members)) != 1 || len(running(b, members)) != 1 {
		t.Fatal("the stage has not split the members")
	}
	l.rollback()
	l.awaitRelease(a, members...)
	l.awaitRelease(l.release("c"), members...)
	l.awaitNoProblem(members[0])
}

func TestRollingBackTheFirstRelease(t *testing.T) {
	l := newLab(t)
	opts := l.options("optional")
	opts.Optional = true
	optional, strict := l.start(opts), l.start(l.options("strict"))
	a := l.release("a")
	l.awaitRelease(a, optional, strict)
	testenv.WantError(t, l.publisher().Rollback(t.Context(), l.current()), "is still in force on lab/strict.")
	l.awaitRelease(packed{}, optional)
	l.awaitProblem(strict, "stays in force here")
	l.awaitRelease(a, strict)
	testenv.WantError(t, l.current().CanRollBack(), "no release is in force")
}

func TestALargeReleaseIsStoredInPieces(t *testing.T) {
	l := newLab(t)
	noise := make([]byte, 600<<10)
	_, _ = rand.Read(noise)
	a := l.release(string(noise))
	pieces := "releases/" + a.Digest + "/"
	if names, err := l.KV.Names(t.Context(), l.Key(pieces)); err != nil || len(names) != 3 {
		t.Fatalf("pieces: %v, %v", names, err)
	}

	l.put(pieces+"0001", []byte("damaged"))
	m := l.start(l.options("m"))
	l.awaitProblem(m, "what is stored for it has the digest")
	l.deleteTree(pieces + "0001")
	l.awaitProblem(m, "0001 is missing")
	l.release(string(noise))
	l.awaitRelease(a, m)

	p := l.publisher()
	p.ReleaseSize = 1 << 10
	_, err := l.plan(p, a)
	testenv.WantError(t, err, "limits.release_size")
}

func TestAReleaseMayBeServedElsewhere(t *testing.T) {
	l := newLab(t)
	a, opts := l.pack("a"), l.options("m")
	served := map[string][]byte{"https://releases.test/a": a.archive, "https://releases.test/b": a.archive}
	opts.Download = func(_ context.Context, url string) ([]byte, error) { return served[url], nil }
	m := l.start(opts)
	l.awaitMembers("it is listed", 1, func(fleet.Listed) bool { return true })
	a.URL = "https://releases.test/a"
	testenv.Must(t, apply(t.Context(), l.publisher(), a, l.stages(100)))
	l.awaitRelease(a, m)
	if names, _ := l.KV.Names(t.Context(), l.Key("releases/")); len(names) > 0 {
		t.Errorf("KV has %v", names)
	}

	b := l.pack("b")
	b.URL = "https://releases.test/b"
	plan, err := l.plan(l.publisher(), b)
	testenv.Must(t, err)
	testenv.WantText(t, plan.Errors[0].Message, "has the digest "+fleet.Short(a.Digest))
}

func TestARefusedReleaseIsTriedAgainOnRequest(t *testing.T) {
	l := newLab(t)
	a := l.release("a")
	opts := l.options("m")
	opts.Host.(*host).onSwap(func(string) (fleet.Effects, error) { return fleet.Effects{}, errors.New("the brake holds it") })
	m := l.start(opts)
	l.awaitProblem(m, "the brake holds it")
	m.onSwap(nil)
	m.Retry()
	l.awaitRelease(a, m)
	l.awaitNoProblem(m)
}

func TestADiskHoldsTwoReleases(t *testing.T) {
	l := newLab(t)
	m := l.join(1)[0]
	l.release("a")
	b := l.release("b")
	l.release("c")
	if entries, err := os.ReadDir(filepath.Join(m.Disk.Dir, "releases")); err != nil || len(entries) != 4 {
		t.Errorf("not two archives and their folders: %v, %v", entries, err)
	}
	l.deleteTree("releases/") // so a rollback needs only its pointer
	l.rollback()
	l.awaitRelease(b, m)
}
