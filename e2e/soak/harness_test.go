//go:build linux

package soak

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

type invariant string

const (
	foreignUntouched invariant = "nothing foreign is touched"
	noneDenied       invariant = "nothing denied appears"
	noneRemoved      invariant = "no wanted service is removed"
	converges        invariant = "it converges"
	rests            invariant = "it writes nothing at rest"
	flatGoroutines   invariant = "goroutines stay flat"
	flatDescriptors  invariant = "descriptors stay flat"
	flatMemory       invariant = "memory stays flat"
	staysUp          invariant = "it stays up"
	oneHolder        invariant = "no key has two holders that were let in"
	graceEnds        invariant = "no key is held past its grace"
	onlySigned       invariant = "no member runs a release that was not signed"
	catchesUp        invariant = "a member that starts late judges by the fleet's release"
	fenced           invariant = "no deposed leader's transaction lands"
)

type violation struct {
	invariant invariant
	detail    string
}

// harness is what every scenario has. Proxies share broken, and what a scenario puts under mu; the rest is the test's own.
type harness struct {
	*testing.T
	random       *rand.Rand
	program, dir string
	log          *os.File
	cluster      *testenv.Cluster
	started      time.Time

	// active has the cure of each fault in force, by what it occupies.
	active   map[string]cure
	injected map[string]int

	mu     sync.Mutex
	broken *violation
}

func newHarness(t *testing.T, program, journal string) *harness {
	dir, err := os.MkdirTemp("", "s") // short, for the sake of the sockets' paths
	testenv.Must(t, err)
	s := &harness{T: t, random: rand.New(rand.NewPCG(*seed, 0)), program: program, dir: dir, started: time.Now(), active: map[string]cure{}, injected: map[string]int{}}
	s.log, err = os.OpenFile(cmp.Or(journal, s.path("journal")), os.O_CREATE|os.O_TRUNC|os.O_APPEND|os.O_WRONLY, 0o644)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = s.log.Close() })
	return s
}

func (s *harness) path(name string) string { return filepath.Join(s.dir, name) }

func (s *harness) write(name, content string) { testenv.WriteFile(s, s.path(name), content) }

func (s *harness) note(format string, args ...any) {
	_, _ = fmt.Fprintf(s.log, "%s [SOAK]  %s\n", time.Now().Format("2006-01-02T15:04:05.000Z07:00"), fmt.Sprintf(format, args...))
}

func (s *harness) journalTail() string {
	lines := strings.Split(string(testenv.ReadFile(s, s.log.Name())), "\n")
	return strings.Join(lines[max(0, len(lines)-120):], "\n")
}

func (s *harness) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// violate keeps the first violation. The caller must not hold mu.
func (s *harness) violate(broken invariant, format string, args ...any) {
	s.note("VIOLATION of %q: %s", broken, fmt.Sprintf(format, args...))
	s.locked(func() { s.broken = cmp.Or(s.broken, &violation{broken, fmt.Sprintf(format, args...)}) })
}

func (s *harness) violation() (broken *violation) {
	s.locked(func() { broken = s.broken })
	return broken
}

func (s *harness) wantNone(broken *violation) {
	if broken != nil {
		s.Fatalf("seed %d: %s: %s\nThe journal ends:\n%s", *seed, broken.invariant, broken.detail, s.journalTail())
	}
}

// scenario is a harness with users and processes.
type scenario interface {
	base() *harness
	// edit makes one change, as a user would.
	edit()
	// afterStep restarts the processes that have ended.
	afterStep()
}

func (s *harness) base() *harness { return s }

type fault[S scenario] struct {
	name string
	// occupies is what only one fault can have at a time.
	occupies string
	// longest is the most steps that it lasts.
	longest int
	// inject returns the cure, or nil if the fault is not possible just now.
	inject func(S) (heal func())
	// restarts is set if a daemon does not survive it.
	restarts bool
}

type cure struct {
	heal  func()
	steps int
}

// longestRound is how many faults come before all are healed.
const longestRound = 40

// injectFaults deals n faults from a shuffled deck, so that each kind has its turn.
func injectFaults[S scenario](s S, n int, kinds []fault[S]) {
	h := s.base()
	for deck := []fault[S]{}; n > 0 && h.violation() == nil; deck = deck[1:] {
		if len(deck) == 0 {
			deck = slices.Clone(kinds)
			h.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		if step(s, deck[0]) {
			h.injected[deck[0].name]++
			n--
		}
	}
}

// step makes some edits around one fault, which lasts for a few steps, so that faults overlap.
func step[S scenario](s S, f fault[S]) (injected bool) {
	h := s.base()
	for _, what := range slices.Sorted(maps.Keys(h.active)) {
		c := h.active[what]
		if c.steps--; c.steps <= 0 || what == f.occupies {
			h.heal(what)
		} else {
			h.active[what] = c
		}
	}
	s.edit()
	h.note("fault: %s", f.name)
	heal := f.inject(s)
	if heal != nil {
		h.active[f.occupies] = cure{heal: heal, steps: 1 + h.random.IntN(f.longest)}
	}
	for range 1 + h.random.IntN(2) {
		s.edit()
		time.Sleep(time.Duration(h.random.IntN(400)) * time.Millisecond) // it awaits nothing; it picks the moment
	}
	s.afterStep()
	return heal != nil
}

func (s *harness) logFaults() {
	total := 0
	for _, name := range slices.Sorted(maps.Keys(s.injected)) {
		total += s.injected[name]
		s.Logf("%4d %s", s.injected[name], name)
	}
	s.Logf("%d faults in %s", total, time.Since(s.started).Round(time.Second))
}

func (s *harness) healAll() {
	for _, what := range slices.Sorted(maps.Keys(s.active)) {
		s.heal(what)
	}
	s.note("settling")
}

func (s *harness) heal(what string) {
	s.note("healing: %s", what)
	c := s.active[what]
	delete(s.active, what)
	c.heal()
}

// await polls until check has nothing to object, and returns its last objection otherwise.
func (s *harness) await(check func() error) (err error) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline) && s.violation() == nil; time.Sleep(50 * time.Millisecond) {
		if err = check(); err == nil {
			break
		}
	}
	return err
}

func pick[T any](s scenario, from ...T) T { return from[s.base().random.IntN(len(from))] }
