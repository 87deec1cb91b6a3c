//go:build linux

// Package soak drives the built program through random edits and faults, against
// three Consul servers and a client agent. docs/measurements.md describes it.
package soak

import (
	"cmp"
	"flag"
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

var (
	seed     = flag.Uint64("seed", 1, "seeds the edits and the faults; their timing still varies")
	faults   = flag.Int("faults", 40, "how many faults to inject")
	journal  = flag.String("journal", "", "keep every step, write and log line in this `file`")
	patience = 90 * time.Second
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolated(m, "consul", "wat2wasm")) }

func TestSoak(t *testing.T) {
	testenv.NeedIsolation(t)
	s := newSoak(t, testenv.IsolatedProgram())
	if broken := s.run(*faults); broken != nil {
		t.Fatalf("seed %d: %s: %s\nThe journal ends:\n%s", *seed, broken.invariant, broken.detail, s.journalTail())
	}
}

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
)

type violation struct {
	invariant invariant
	detail    string
}

// soak is one run. The proxy's goroutines share what is under mu; the rest is the test's own.
type soak struct {
	*testing.T
	random       *rand.Rand
	program, dir string
	log          *os.File

	cluster *testenv.Cluster
	proxy   *testenv.Proxy
	tokens  tokens
	plugins map[string]string
	// admin and gateway are the daemon's sockets.
	admin, gateway string

	// active has the cure of each fault in force, by what it occupies.
	active map[string]cure
	// outsideIntact is set while all that outsiders have registered should be on the agent.
	outsideIntact bool
	// reloads counts the changes of the configuration.
	reloads int

	mu     sync.Mutex
	world  world
	daemon *daemon
	wire   wireFault
	// disturbed counts the writes that met a fault on the wire.
	writes, disturbed int
	broken            *violation
}

func newSoak(t *testing.T, program string) *soak {
	dir, err := os.MkdirTemp("", "s") // short, for the sake of the sockets' paths
	testenv.Must(t, err)
	s := &soak{T: t, random: rand.New(rand.NewPCG(*seed, 0)), program: program, dir: dir, active: map[string]cure{}}
	s.log, err = os.OpenFile(cmp.Or(*journal, s.path("journal")), os.O_CREATE|os.O_TRUNC|os.O_APPEND|os.O_WRONLY, 0o644)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = s.log.Close() })
	s.setUp()
	return s
}

func (s *soak) path(name string) string { return filepath.Join(s.dir, name) }

func (s *soak) write(name, content string) { testenv.WriteFile(s, s.path(name), content) }

func (s *soak) note(format string, args ...any) {
	_, _ = fmt.Fprintf(s.log, "%s [SOAK]  %s\n", time.Now().Format("2006-01-02T15:04:05.000Z07:00"), fmt.Sprintf(format, args...))
}

func (s *soak) journalTail() string {
	lines := strings.Split(string(testenv.ReadFile(s, s.log.Name())), "\n")
	return strings.Join(lines[max(0, len(lines)-120):], "\n")
}

func (s *soak) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// violate keeps the first violation. The caller must not hold mu.
func (s *soak) violate(broken invariant, format string, args ...any) {
	s.note("VIOLATION of %q: %s", broken, fmt.Sprintf(format, args...))
	s.locked(func() { s.broken = cmp.Or(s.broken, &violation{broken, fmt.Sprintf(format, args...)}) })
}

func (s *soak) violation() (broken *violation) {
	s.locked(func() { broken = s.broken })
	return broken
}

// run injects faults in rounds, and after each heals them and demands convergence and
// rest. The second half spares the process, so that a leak has time to show.
func (s *soak) run(faults int) *violation {
	const longestRound = 40
	rounds := max(2, faults/longestRound)
	started, counts := time.Now(), map[string]int{}
	var baseline usage
	for round := 0; round < rounds && s.violation() == nil; round++ {
		spare := round >= (rounds+1)/2
		if spare && baseline == (usage{}) {
			baseline = s.usage()
		}
		var deck []fault
		for left := (faults + round) / rounds; left > 0 && s.violation() == nil; {
			if len(deck) == 0 {
				deck = s.shuffledFaults(spare)
			}
			if s.step(deck[0]) {
				counts[deck[0].name]++
				left--
			}
			deck = deck[1:]
		}
		s.settle()
		if spare {
			s.wantFlat(baseline)
		}
		s.note("round %d of %d is over", round+1, rounds)
	}
	s.wantRest(longRest)
	total := 0
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		total += counts[name]
		s.Logf("%4d %s", counts[name], name)
	}
	s.locked(func() {
		s.Logf("%d faults in %s; %d of %d writes met one on the wire", total, time.Since(started).Round(time.Second), s.disturbed, s.writes)
	})
	return s.violation()
}

// step makes some edits around one fault, which lasts for a few steps, so that faults overlap.
func (s *soak) step(f fault) (injected bool) {
	for _, what := range slices.Sorted(maps.Keys(s.active)) {
		c := s.active[what]
		if c.steps--; c.steps <= 0 || what == f.occupies {
			s.heal(what)
		} else {
			s.active[what] = c
		}
	}
	s.edit()
	s.note("fault: %s", f.name)
	heal := f.inject(s)
	if heal != nil {
		s.active[f.occupies] = cure{heal: heal, steps: 1 + s.random.IntN(f.longest)}
	}
	for range 1 + s.random.IntN(2) {
		s.edit()
		time.Sleep(time.Duration(s.random.IntN(400)) * time.Millisecond) // it awaits nothing; it picks the moment
	}
	s.supervise()
	s.checkOutsiders()
	return heal != nil
}

func (s *soak) heal(what string) {
	s.note("healing: %s", what)
	c := s.active[what]
	delete(s.active, what)
	c.heal()
}

// await polls until check has nothing to object, and returns its last objection otherwise.
func (s *soak) await(check func() error) (err error) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline) && s.violation() == nil; time.Sleep(50 * time.Millisecond) {
		if err = check(); err == nil {
			break
		}
	}
	return err
}

func pick[T any](s *soak, from ...T) T { return from[s.random.IntN(len(from))] }
