//go:build linux

package soak

import (
	"fmt"
	"os"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// locals are the services of the built-in catalog. The first is always wanted.
var locals = ids("local", 3)

// localCatalog is what is wanted of the built-in catalog, which shares the daemon's disk and its deaths.
type localCatalog struct {
	http, dns string
	wishes    map[string]*wish
	// hasSettled is set once it has had every service.
	hasSettled bool
}

func (s *soak) setUpLocal() {
	s.local = localCatalog{http: testenv.FreeAddress(s), dns: testenv.FreeAddress(s), wishes: map[string]*wish{}}
	for _, id := range locals {
		s.local.wishes[id] = &wish{id: id, folder: "local", port: 1, tag: "fine"}
		s.saveLocal(s.local.wishes[id])
	}
}

func (s *soak) editLocal() {
	w := s.local.wishes[pick(s, locals...)]
	w.port, w.tag, w.withdrawn = w.port+1, pick(s, "fine", "fine", "forbidden"), w.id != locals[0] && s.random.IntN(4) == 0
	s.note("edit: %s is port %d, tag %s, withdrawn %t", w.id, w.port, w.tag, w.withdrawn)
	s.saveLocal(w)
}

func (s *soak) saveLocal(w *wish) {
	if w.withdrawn {
		testenv.Must(s, os.RemoveAll(s.path(w.file())))
	} else {
		s.write(w.file(), fmt.Sprintf("service {\n name = %q\n%s}\n", w.id, s.fields(w)))
	}
}

func (s *soak) listLocal() (map[string]*api.AgentService, error) {
	return s.consulClient("tcp", s.local.http, "").Agent().Services()
}

// checkLocal looks between faults, since no proxy sees these writes.
func (s *soak) checkLocal() {
	services, err := s.listLocal()
	if err == nil && s.local.hasSettled && services[locals[0]] == nil {
		s.violate(noneRemoved, "the built-in catalog has lost %s", locals[0])
	}
	for _, service := range services {
		if slices.Contains(service.Tags, "forbidden") || !slices.Contains(service.Tags, "plugged") {
			s.violate(noneDenied, "the built-in catalog has %s with the tags %q", service.ID, service.Tags)
		}
	}
}

func (s *soak) compareLocal() error {
	services, err := s.listLocal()
	if err != nil {
		return err
	}
	err = s.compareListing(s.local.wishes, services)
	s.local.hasSettled = s.local.hasSettled || err == nil
	return err
}

// compareListing holds services without sidecars to their wishes.
func (s *soak) compareListing(wishes map[string]*wish, services map[string]*api.AgentService) error {
	for id, w := range wishes {
		got, tags := services[id], []string{w.tag, "plugged", fmt.Sprint("policy-", len(s.world.banned)-1)}
		if w.withdrawn && got != nil || !w.withdrawn && s.world.allows(w) && (got == nil || got.Port != w.port || !slices.Equal(got.Tags, tags)) {
			return fmt.Errorf("%s should have the port %d and the tags %q (withdrawn %t), and is %+v", id, w.port, tags, w.withdrawn, got)
		}
	}
	return nil
}
