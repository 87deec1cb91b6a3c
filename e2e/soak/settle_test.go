//go:build linux

package soak

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// settle heals every fault, and demands convergence and then rest.
func (s *soak) settle() {
	s.healAll()
	_ = os.Remove(s.path("data/decisions")) // as logrotate would
	s.proxy.Drain()
	mendAgent := s.agentMender(s.cluster.Client)
	err := s.await(func() error {
		s.supervise()
		mendAgent(s.tokens.own.SecretID, s.tokens.client)
		if err := s.hasNoFault(); err != nil {
			return err
		}
		if !s.outsideIntact { // a wipe leaves their checks in the catalog, which keeps their host from being synced
			if err := s.restoreOutsiders(); err != nil {
				return err
			}
			s.outsideIntact = true
		}
		for _, id := range clients {
			if w := s.world.services[id]; w.unanswered || s.compare(w) != nil {
				err := s.submit(w)
				if w.unanswered = err != nil; err != nil {
					return fmt.Errorf("%s: %w", id, err)
				}
			}
		}
		if err := errors.Join(s.removeStranded(), s.removeHiddenLeftovers()); err != nil {
			return err
		}
		return s.converged()
	})
	if err != nil {
		s.violate(converges, "%s", err)
	}
	s.wasWiped = false
	s.checkOutsiders()
	s.interruptFile(false, 2*resync) // once with no other fault, which could keep a removal from being sent
	s.wantRest(shortRest)
}

func (s *soak) get(path string) ([]byte, error) {
	resp, err := over("unix", s.admin).Get("http://localhost" + path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	return io.ReadAll(resp.Body)
}

func (s *soak) status() (now status.Status, err error) {
	body, err := s.get("/v1/status")
	err = cmp.Or(err, json.Unmarshal(body, &now))
	return now, err
}

func (s *soak) hasNoFault() error {
	now, err := s.status()
	if problems := slices.Concat(now.Problems(), now.Unready); err != nil || len(problems) > 0 {
		return fmt.Errorf("%w %q", cmp.Or(err, errors.New("the daemon says")), problems)
	}
	return nil
}

// converged holds the agent, the catalog and the daemon's own account to the wishes.
func (s *soak) converged() error {
	for _, w := range s.world.services {
		if err := s.compare(w); err != nil {
			return fmt.Errorf("%s: %w", w.id, err)
		}
	}
	if err := cmp.Or(s.compareLocal(), s.compareContainers()); err != nil {
		return err
	}
	now, err := s.status()
	for _, service := range now.Services {
		w := s.world.services[service.ID]
		switch {
		case w == nil, w.isClient() && (w.withdrawn || !s.world.allows(w)): // a refusal is remembered
		case s.world.followsARefusal(w) && service.State != model.StatePending:
		case w.withdrawn, s.world.allows(w) != (service.State == model.StateSynced), service.State == model.StatePending:
			return fmt.Errorf("%s is %s: %s", service.ID, service.State, service.Reason)
		}
	}
	return err
}

func (s *soak) compare(w *wish) error {
	if !w.withdrawn && !s.world.allows(w) || s.world.followsARefusal(w) {
		return nil // absent or retained, and the proxy has judged every version
	}
	client := s.outsider()
	_, onAgent, agentErr := client.Agent().AgentHealthServiceByID(w.id)
	inCatalog, _, catalogErr := client.Health().Service(w.id, "", false, nil)
	switch {
	case agentErr != nil || catalogErr != nil:
		return cmp.Or(agentErr, catalogErr)
	case w.withdrawn && onAgent == nil && (len(inCatalog) == 0 || w.isClient()): // what a wipe leaves of a client is not ours to remove
		return nil
	case w.withdrawn || onAgent == nil || len(inCatalog) != 1:
		return fmt.Errorf("withdrawn %t, on the agent %t, in the catalog %t", w.withdrawn, onAgent != nil, len(inCatalog) > 0)
	}
	checks := []string{w.id + ":beat ttl"}
	if w.extra != "" && !w.isClient() {
		checks = append(checks, w.id+":extra "+w.extra)
	}
	if w.defaultChecks {
		checks = []string{"service:" + w.id + ":1 tcp", "service:" + w.id + ":2 alias"}
	}
	if isProxy := onAgent.Service.Kind == api.ServiceKindConnectProxy; isProxy != (w.parent != nil) {
		return fmt.Errorf("its kind is %q", onAgent.Service.Kind)
	}
	want := fmt.Sprint(w.port, []string{w.tag, "plugged", fmt.Sprint("policy-", len(s.world.banned)-1)}, checks)
	listed, _ := client.Agent().Checks()
	for _, c := range onAgent.Checks {
		c.Type = cmp.Or(listed[c.CheckID], &api.AgentCheck{}).Type // this route leaves it out
	}
	agent, catalog := describe(onAgent.Service, onAgent.Checks), describe(inCatalog[0].Service, inCatalog[0].Checks)
	if agent != want || catalog != want {
		return fmt.Errorf("want %s; the agent has %s, and the catalog %s", want, agent, catalog)
	}
	return nil
}

var ownCheck = regexp.MustCompile(`^(service:)?(anchor|volatile|private|client)-`)

func describe(service *api.AgentService, all api.HealthChecks) string {
	var checks []string
	for _, c := range all {
		if ownCheck.MatchString(c.CheckID) {
			checks = append(checks, c.CheckID+" "+c.Type)
		}
	}
	slices.Sort(checks)
	return fmt.Sprint(service.Port, service.Tags, checks)
}

// These are in resyncs. The long one spans a periodic read of the catalog.
const shortRest, longRest = 10, 35

// wantRest allows for writes that were on their way once, and then demands quiet.
func (s *soak) wantRest(quiet int) {
	const tries = 2
	var writes []string
	for try := 0; try < tries && s.violation() == nil; try++ {
		s.proxy.Reset()
		s.proxy.AwaitResyncs(s, quiet)
		if writes = s.proxy.Calls("PUT"); len(writes) == 0 {
			return
		}
		s.note("not yet at rest: %q", writes)
	}
	if len(writes) > 0 {
		s.violate(rests, "%d writes in %d resyncs, such as %s", len(writes), quiet, writes[0])
	}
}

// usage is the process at rest.
type usage struct{ goroutines, descriptors, heapMiB, residentMiB float64 }

// usage is the least of a few looks, each after idle connections and garbage have gone.
func (s *soak) usage() (least usage) {
	for look := range 5 {
		s.proxy.CloseConnections()
		s.proxy.AwaitResyncs(s, 1)
		time.Sleep(resync / 4) // between two resyncs
		// The profile's own figure is taken before it is built. The metric would count that garbage too.
		heap, err := s.get("/debug/pprof/heap?gc=1&debug=1")
		metrics, metricsErr := s.get("/metrics")
		testenv.Must(s, cmp.Or(err, metricsErr))
		figures := slices.Concat(heap, metrics)
		lower := func(least *float64, name string, unit float64) {
			value, err := strconv.ParseFloat(string(regexp.MustCompile(`\n` + name + ` (\S+)`).FindSubmatch(figures)[1]), 64)
			if testenv.Must(s, err); look == 0 || value/unit < *least {
				*least = value / unit
			}
		}
		lower(&least.goroutines, "go_goroutines", 1)
		lower(&least.descriptors, "process_open_fds", 1)
		lower(&least.heapMiB, "# HeapAlloc =", 1<<20)
		lower(&least.residentMiB, "process_resident_memory_bytes", 1<<20)
	}
	s.Logf("at rest: %+.2f", least)
	return least
}

func (s *soak) wantFlat(before usage) {
	if s.violation() != nil {
		return
	}
	switch now := s.usage(); {
	case now.goroutines > before.goroutines+6:
		s.violate(flatGoroutines, "from %.0f to %.0f", before.goroutines, now.goroutines)
	case now.descriptors > before.descriptors+3:
		s.violate(flatDescriptors, "from %.0f to %.0f", before.descriptors, now.descriptors)
	case now.heapMiB > before.heapMiB+3 || now.residentMiB > before.residentMiB+25:
		s.violate(flatMemory, "from %+.1f to %+.1f", before, now)
	}
}
