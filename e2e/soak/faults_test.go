//go:build linux

package soak

import (
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var allFaults = []fault[*soak]{
	{"kill -9", "daemon", 1, func(s *soak) func() { s.kill(); return func() {} }, true},
	{"kill -9 in the middle of a write", "wire", 2, onWire(killInFlight), true},
	{"read-only data directory", "disk", 4, (*soak).readOnlyDisk, true},
	{"full data directory", "disk", 6, (*soak).fullDisk, false},
	{"agent restart", "agent", 2, func(s *soak) func() { return s.stopAgents(s.cluster.Client) }, false},
	{"agent wipe", "agent", 2, (*soak).wipeAgent, false},
	{"loss of the leader", "servers", 6, func(s *soak) func() { return s.stopServers(1) }, false},
	{"loss of the quorum", "servers", 3, func(s *soak) func() { return s.stopServers(2) }, false},
	{"delays", "wire", 3, onWire(delays), false},
	{"resets", "wire", 4, onWire(resets), false},
	{"half-applied 500s", "wire", 4, onWire(halfApplies), false},
	{"revoked token", "token", 8, (*soak).revokeToken, false},
	{"reload with another resync", "configuration", 1, (*soak).reloadAndWithdraw, false},
	{"Docker away", "docker", 4, onEngine(engineIsAway), false},
	{"500s from Docker", "docker", 4, onEngine(engineFails), false},
	{"lost Docker events", "docker", 6, onEngine(engineLosesEvents), false},
	{"failing plugin", "plugin", 4, (*soak).breakPlugin, false},
	{"broken policy", "policy", 4, (*soak).breakPolicy, false},
	{"policy that recurses", "policy", 4, (*soak).recurse, false},
	{"data of another shape", "policy", 8, (*soak).reshapeData, false},
	{"stalled log", "log", 8, func(s *soak) func() { return s.output.stall() }, false},
	{"cut-off file", "files", 12, (*soak).cutFile, false},
	{"half-saved file", "files", 1, (*soak).halfSave, false},
	{"lost mount", "files", 12, (*soak).loseMount, false},
}

func onWire(fault wireFault) func(*soak) func() {
	return func(s *soak) func() {
		s.locked(func() { s.wire = fault })
		return func() { s.locked(func() { s.wire = faithful }) }
	}
}

func (s *soak) wipeAgent() func() {
	heal := s.stopAgents(s.cluster.Client)
	s.outsideIntact, s.wasWiped = false, true
	testenv.Must(s, s.cluster.Client.Wipe())
	return heal
}

// revokeToken revokes first and rotates later, as nobody should.
func (s *soak) revokeToken() func() {
	acl := s.outsider().ACL()
	if s.tokens.spare == nil {
		s.tokens.spare, _, _ = acl.TokenCreate(&api.ACLToken{Policies: s.tokens.own.Policies}, nil)
	}
	if s.tokens.spare == nil {
		return nil
	}
	_, err := acl.TokenDelete(s.tokens.own.AccessorID, nil)
	s.tokens.own, s.tokens.spare = s.tokens.spare, nil
	rotate := func() { s.write("token", s.tokens.own.SecretID) }
	if err != nil { // it may have been deleted all the same
		rotate()
		return nil
	}
	return rotate
}

func (s *soak) fullDisk() func() {
	testenv.WantError(s, os.WriteFile(s.path("data/ballast"), make([]byte, 8<<20), 0o600), "no space left")
	return func() { testenv.Must(s, os.Remove(s.path("data/ballast"))) }
}

// readOnlyDisk needs a restart, since a file system with open files cannot be made read-only.
func (s *soak) readOnlyDisk() func() {
	s.kill()
	remount := func(flags uintptr) {
		var err error
		testenv.Eventually(s, "the mount is no longer busy", func() bool { // as it can be just after the exit
			err = syscall.Mount("", s.path("data"), "", syscall.MS_REMOUNT|flags, "")
			return !errors.Is(err, syscall.EBUSY)
		})
		testenv.Must(s, err)
	}
	remount(syscall.MS_RDONLY)
	return func() { remount(0) }
}

func (s *soak) breakPlugin() func() {
	s.write("plugin.wasm", s.plugins[pick(s, "trap", "hang", "nonsense", "garbage")])
	return func() { s.write("plugin.wasm", s.plugins["good"]) }
}

func (s *soak) breakPolicy() func() {
	s.write("rules/policy.rego", pick(s, "", "package registrar.rules\ndeny contains", "package registrar.rules\ndeny contains 1 / 0"))
	return s.savePolicy
}

// Both are legal Rego. The first has no end when it is evaluated, and the second only seems to have none.
const (
	endlessRules = `route[t].public if some t in input.service.tags
		route[t].shared if { some t in ["a"]; route[u].public; u != t }
		warn contains t if route[t].shared`
	selfReadingRule = `warn contains n if { some n in ["a", "b"]; data.registrar.rules[n] }`
)

func (s *soak) recurse() func() {
	s.write("rules/policy.rego", s.policy()+pick(s, endlessRules, selfReadingRule))
	return s.savePolicy
}

// reshapeData writes data with which the policy would deny nothing.
func (s *soak) reshapeData() func() {
	s.write("rules/data.json", pick(s,
		`{"org": {"bad_tags": "forbidden", "max_port": 60000}}`,
		`{"org": {"bad_tags": ["forbidden"], "max_port": null}}`,
		`{"org": {"max_port": 60000}}`,
		`{"organisation": {"bad_tags": ["forbidden"], "max_port": 60000}}`,
	))
	return func() { s.write("rules/data.json", goodData) }
}

func (s *soak) cutFile() func() {
	w := s.world.services[pick(s, anchors...)]
	text := s.definition(w)
	s.write(w.file(), text[:1+s.random.IntN(len(text)-3)])
	return func() { s.save(w) }
}

// halfSave leaves a file blank or missing for a moment, as an editor may.
func (s *soak) halfSave() func() {
	s.interruptFile(s.random.IntN(3) == 0, time.Duration(s.random.IntN(400))*time.Millisecond)
	return func() {}
}

func (s *soak) interruptFile(isBlank bool, lasts time.Duration) {
	w, started := s.world.services[pick(s, anchors...)], time.Now()
	if isBlank {
		testenv.Must(s, os.WriteFile(s.path(w.file()), []byte("# a comment\n"), 0o644))
	} else { // only the delay tells this from a withdrawal
		testenv.Must(s, os.RemoveAll(s.path(w.file())))
	}
	time.Sleep(lasts)
	if s.save(w); time.Since(started) > time.Second { // this machine stalled, so the withdrawal may count
		s.locked(func() {
			w.lastUnwanted = time.Now()
			if w.proxy != nil {
				w.proxy.lastUnwanted = w.lastUnwanted
			}
		})
	}
}

func (s *soak) loseMount() func() {
	folder := s.path(pick(s, "a", "b"))
	testenv.Must(s, os.Rename(folder, folder+".lost"))
	testenv.Must(s, os.Mkdir(folder, 0o755))
	return func() { testenv.Must(s, syscall.Rename(folder+".lost", folder)) }
}
