//go:build linux

package soak

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func (s *harness) stopAgents(agents ...*testenv.Agent) func() {
	for _, agent := range agents {
		agent.Stop()
	}
	return func() {
		for _, agent := range agents {
			agent.Stop() // the cure of another fault may have launched it, and two would fight over its ports
			testenv.Must(s, agent.Launch())
		}
	}
}

// stopServers stops the leader first.
func (s *harness) stopServers(n int) func() {
	servers := slices.Clone(s.cluster.Servers)
	for i, server := range servers {
		if self, _ := s.consulClient("tcp", server.Address, testenv.RootToken).Agent().Self(); strings.Contains(fmt.Sprint(self["Stats"]["consul"]), "leader:true") {
			servers[0], servers[i] = server, servers[0]
			return s.stopAgents(servers[:n]...)
		}
	}
	return nil
}

// agentMender returns a function to poll, which restarts an agent that has refused a good token for 10 s. It asks
// directly, so registrar has no part in the answer. A 1.7.3 agent was seen to refuse one for minutes after its
// servers were back, for an unknown cause. One that has panicked at its start is restarted too.
func (s *harness) agentMender(agent *testenv.Agent) func(tokens ...string) {
	healthy := time.Now()
	isRefused := func(token string) bool {
		client := s.consulClient("tcp", agent.Address, token)
		leader, _ := client.Status().Leader()
		_, err := client.Agent().Self()
		return leader != "" && hasStatus(err, 403) || errors.Is(err, syscall.ECONNREFUSED)
	}
	return func(tokens ...string) {
		if !isRefused(testenv.RootToken) && !slices.ContainsFunc(tokens, isRefused) {
			healthy = time.Now()
		} else if time.Since(healthy) > 10*time.Second {
			s.Log("restarting an agent, which has ended or refuses a good token that is sent to it directly")
			s.stopAgents(agent)()
			healthy = time.Now()
		}
	}
}
