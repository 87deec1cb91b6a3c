//go:build linux

// Package soak drives the built program through random edits and faults, against
// three Consul servers: as one node, and as a fleet. docs/measurements.md describes it.
package soak

import (
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var (
	seed     = flag.Uint64("seed", 1, "seeds the edits and the faults; their timing still varies")
	faults   = flag.Int("faults", 40, "how many faults to inject")
	journal  = flag.String("journal", "", "keep every step, write and log line in this `file`, and the fleet's in one with .fleet added")
	patience = 90 * time.Second
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolated(m, "consul", "wat2wasm")) }

func TestSoak(t *testing.T) {
	testenv.NeedIsolation(t)
	s := newSoak(t, testenv.IsolatedProgram())
	s.wantNone(s.run(*faults))
}

// soak is the scenario of one node.
type soak struct {
	*harness
	proxy   *testenv.Proxy
	tokens  tokens
	plugins map[string]string
	local   localCatalog
	docker  engine
	output  *logPipe
	// admin and gateway are the daemon's sockets.
	admin, gateway string

	// outsideIntact is set while all that outsiders have registered should be on the agent.
	outsideIntact bool
	// wasWiped is set from a wipe of the agent until the round has settled.
	wasWiped bool
	// reloads counts the changes of the configuration.
	reloads int

	// These are under mu.
	world  world
	daemon *daemon
	wire   wireFault
	// disturbed counts the writes that met a fault on the wire.
	writes, disturbed int
}

func newSoak(t *testing.T, program string) *soak {
	s := &soak{harness: newHarness(t, program, *journal)}
	s.setUp()
	return s
}

// run injects faults in rounds, and after each heals them and demands convergence and
// rest. The second half spares the process, so that a leak has time to show.
func (s *soak) run(faults int) *violation {
	rounds := max(2, faults/longestRound)
	var baseline usage
	for round := 0; round < rounds && s.violation() == nil; round++ {
		spare := round >= (rounds+1)/2
		if spare && baseline == (usage{}) {
			baseline = s.usage()
		}
		injectFaults(s, (faults+round)/rounds, slices.DeleteFunc(slices.Clone(allFaults), func(f fault[*soak]) bool { return spare && f.restarts }))
		s.healAll()
		resumeLog := func() {}
		if round%2 == 0 { // only the log may suffer
			resumeLog = s.output.stall()
		}
		s.settle()
		resumeLog()
		if spare {
			s.wantFlat(baseline)
		}
		s.note("round %d of %d is over", round+1, rounds)
	}
	s.wantRest(longRest)
	s.logFaults()
	s.locked(func() { s.Logf("%d of %d writes met a fault on the wire", s.disturbed, s.writes) })
	return s.violation()
}

func (s *soak) afterStep() {
	s.supervise()
	s.checkOutsiders()
	s.checkLocal()
}
