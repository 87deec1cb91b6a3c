//go:build linux

package soak

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

// A private service, and its proxy, can be seen and written only with the token in its definition.
var private = ids("private", 3)

func (w *wish) isPrivate() bool { return strings.HasPrefix(w.id, "private") }

func (s *soak) createPrivateTokens() {
	s.tokens.private = map[string]string{}
	for _, id := range private {
		s.tokens.private[id] = s.cluster.Client.Token(s, id, fmt.Sprintf(`service_prefix %q { policy = "write" }`, id)).SecretID
	}
}

// noteWhoKnows is called before a private service's file changes. Only a process that has read
// the token can remove the service, and its status shows that it has.
func (s *soak) noteWhoKnows(w *wish) {
	now, _ := s.status() // a process that does not answer knows nothing
	for _, declared := range []*wish{w, w.proxy} {
		if declared.withdrawn {
			continue
		}
		listedAs := declared.id
		if declared.nested {
			listedAs = w.id
		}
		declared.knownTo = nil
		for _, service := range now.Services {
			if service.ID == listedAs {
				declared.knownTo = s.daemon
			}
		}
	}
}

// removeStranded does an operator's part. It is a documented limit that a private service stays
// if the process that knew its token has ended before removing it. No other is touched.
func (s *soak) removeStranded() error {
	client := s.outsider()
	for _, id := range private {
		for _, w := range []*wish{s.world.services[id], s.world.services[id+proxySuffix]} {
			if !w.withdrawn || w.knownTo == s.daemon || s.compare(w) == nil {
				continue
			}
			s.note("an operator removes %s, whose token this process never had: %v", w.id, client.Agent().ServiceDeregister(w.id))
			if _, err := client.Catalog().Deregister(&api.CatalogDeregistration{Node: "client", ServiceID: w.id}, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeHiddenLeftovers does an operator's part too. What a wipe leaves of a private service in the catalog is hidden from registrar.
func (s *soak) removeHiddenLeftovers() error {
	if !s.wasWiped {
		return nil
	}
	client := s.outsider()
	published, _, catalogErr := client.Health().Node("client", nil)
	node, _, nodeErr := client.Catalog().Node("client", nil)
	checks, checksErr := client.Agent().Checks()
	services, servicesErr := client.Agent().Services()
	if err := errors.Join(catalogErr, nodeErr, checksErr, servicesErr); err != nil || node == nil {
		return err
	}
	var errs []error
	remove := func(serviceID, checkID string) {
		s.note("an operator removes %s%s, which a wipe has left in the catalog", serviceID, checkID)
		_, err := client.Catalog().Deregister(&api.CatalogDeregistration{Node: "client", ServiceID: serviceID, CheckID: checkID}, nil)
		errs = append(errs, err)
	}
	for _, c := range published {
		if strings.HasPrefix(c.ServiceID, "private") && checks[c.CheckID] == nil {
			remove("", c.CheckID)
		}
	}
	for id := range node.Services {
		if strings.HasPrefix(id, "private") && services[id] == nil {
			remove(id, "")
		}
	}
	return errors.Join(errs...)
}

// reloadAndWithdraw changes resync while the withdrawal of a private service is on its way.
func (s *soak) reloadAndWithdraw() func() {
	declared := slices.DeleteFunc(slices.Clone(private), func(id string) bool { return s.world.services[id].withdrawn })
	if len(declared) > 0 && s.active["files"].heal == nil {
		w := s.world.services[pick(s, declared...)]
		s.noteWhoKnows(w)
		s.locked(func() { w.withdrawn, w.proxy.withdrawn = true, true })
		s.note("edit: %s is withdrawn", w.id)
		s.save(w)
	}
	s.reloads++
	s.saveConfig()
	return func() {}
}
