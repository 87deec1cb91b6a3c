//go:build linux

package soak

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/testenv"
)

const claimsPrefix = "registrar/v1/claims/"

// claimGrace outlasts most faults, and still ends within a round.
const claimGrace = 6 * time.Second

// registered returns by their IDs the apps that the agents have, and those of catalog writes.
// With an error it returns those that it could read.
func (f *fleet) registered() (apps map[string]*api.AgentService, errs error) {
	apps = map[string]*api.AgentService{}
	for _, m := range f.members {
		services, err := f.root(m).Agent().Services()
		maps.Copy(apps, services)
		errs = errors.Join(errs, err)
	}
	written, _, err := f.root(f.publisher).Catalog().Node(catalogNode, &api.QueryOptions{RequireConsistent: true})
	if written != nil {
		maps.Copy(apps, written.Services)
	}
	for _, s := range slices.Collect(maps.Values(apps)) {
		if p := s.Proxy; p != nil && p.DestinationServiceID != "" && apps[p.DestinationServiceID] == nil { // it claims without its parent
			apps[p.DestinationServiceID] = &api.AgentService{ID: s.ID, Service: p.DestinationServiceName, Port: p.LocalServicePort}
		}
	}
	maps.DeleteFunc(apps, func(_ string, s *api.AgentService) bool { return s.Port == 0 || s.Kind != "" })
	return apps, errors.Join(errs, err)
}

// holdersOf returns the sorted names behind each port.
func holdersOf(apps map[string]*api.AgentService) map[int][]string {
	holders := map[int][]string{}
	for _, s := range apps {
		holders[s.Port] = slices.Compact(slices.Sorted(slices.Values(append(holders[s.Port], s.Service))))
	}
	return holders
}

// storedHolders returns the sorted holders of each port in KV, and those of them that are not in their grace.
func (f *fleet) storedHolders() (all, live map[int][]string, _ error) {
	pairs, _, err := f.root(f.publisher).KV().List(claimsPrefix, &api.QueryOptions{RequireConsistent: true})
	all, live = map[int][]string{}, map[int][]string{}
	for _, pair := range pairs {
		e := claims.Decode(pair.Key, pair.ModifyIndex, pair.Value)
		port, _ := strconv.Atoi(e.Key.Key) // a damaged one has the port 0, which nothing is registered with
		err = errors.Join(err, e.Damage)
		for _, use := range e.Uses {
			all[port] = slices.Compact(append(all[port], use.Holder))
			if !use.HasLeft() {
				live[port] = slices.Compact(append(live[port], use.Holder))
			} else if left := time.Until(use.Until); left > max(claimGrace, time.Minute) { // a write of unknown result has a minute
				f.violate(graceEnds, "%+v keeps the port %d for another %s", use, port, left)
			}
		}
	}
	return all, live, err
}

var errPastGrace = errors.New("KV has holders that are not registered")

// compareClaims demands that KV has the holders of what is registered, and after their graces no others.
func (f *fleet) compareClaims(want map[int][]string) error {
	all, live, err := f.storedHolders()
	switch {
	case err != nil:
		return err
	case !maps.EqualFunc(all, live, slices.Equal) || len(all) > len(want):
		return fmt.Errorf("%w: it has %v, of which %v are not in their grace, and %v are registered", errPastGrace, all, live, want)
	case !maps.EqualFunc(live, want, slices.Equal):
		return fmt.Errorf("KV has the holders %v, and %v are registered", live, want)
	}
	return nil
}

// noteGraces follows the claims in a transaction that has landed.
func (f *fleet) noteGraces(transaction []byte) {
	var operations api.TxnOps
	_ = json.Unmarshal(transaction, &operations) // Consul has read it
	for _, o := range operations {
		if o.KV == nil || !strings.HasPrefix(o.KV.Key, claimsPrefix) {
			continue
		}
		e := claims.Decode(o.KV.Key, 0, o.KV.Value)
		if port, err := strconv.Atoi(e.Key.Key); err == nil {
			isUsed := slices.ContainsFunc(e.Uses, func(use claims.Use) bool { return !use.HasLeft() })
			f.locked(func() { f.inGrace[port] = !isUsed })
		}
	}
}

// unprotect excuses a rival for some ports, or without any for all of the round's, until KV has their holders again.
func (f *fleet) unprotect(ports ...int) {
	if ports == nil {
		for i := range 2 * portsInPlay {
			ports = append(ports, 1000+portsInPlay*(f.round-1)+i)
		}
	}
	f.locked(func() {
		for _, port := range ports {
			f.unprotected[port] = true
		}
	})
}

// protect ends that for each port on which the agents, the catalog and KV agree, with one holder at most.
func (f *fleet) protect() {
	if f.active["servers"].heal != nil || f.active["agent"].heal != nil {
		return
	}
	all, live, err := f.storedHolders()
	registered, readErr := f.registered()
	if err != nil || readErr != nil {
		return
	}
	holders, isLate := holdersOf(registered), map[int]bool{}
	instances := map[int]int{}
	for _, s := range registered {
		instances[s.Port]++
	}
	for _, s := range registered {
		listed, _, _ := f.root(f.publisher).Catalog().Service(s.Service, "", nil)
		isListed := slices.ContainsFunc(listed, func(l *api.CatalogService) bool { return l.ServiceID == s.ID && l.ServicePort == s.Port })
		// KV may have the holder only for another instance, which can leave before a direct registration is entered.
		isDirect := len(s.Tags) == 0 // every release adds a tag
		isLate[s.Port] = isLate[s.Port] || !isListed || isDirect && instances[s.Port] > 1
	}
	f.locked(func() {
		maps.DeleteFunc(f.unprotected, func(port int, _ bool) bool {
			return !isLate[port] && len(all[port]) <= 1 && slices.Equal(live[port], all[port]) && slices.Equal(holders[port], all[port])
		})
	})
}

// restartAgent takes its services out of the catalog, perhaps for longer than the grace.
func (f *fleet) restartAgent() func() {
	f.unprotect()
	return f.stopAgents(pick(f, f.members...).agent)
}

func (f *fleet) loseDataDirectory() func() {
	m := pick(f, f.members...)
	f.note("%s loses its data directory", m.name)
	f.kill(m)
	testenv.Must(f, os.RemoveAll(f.path(m.name+"/data")))
	return func() {}
}

// saveSnapshot keeps the last one if the servers are away.
func (f *fleet) saveSnapshot() {
	saved, _, err := f.root(f.publisher).Snapshot().Save(nil)
	if err != nil {
		return
	}
	defer func() { _ = saved.Close() }()
	if content, err := io.ReadAll(saved); err == nil {
		f.snapshot = content
	}
}

// restoreSnapshot takes claims, catalog writes, sessions and the pointer back.
func (f *fleet) restoreSnapshot() func() {
	if f.snapshot == nil || f.active["servers"].heal != nil {
		return nil
	}
	f.unprotect()
	err := f.root(f.publisher).Snapshot().Restore(nil, bytes.NewReader(f.snapshot))
	f.note("restored: %v", err)
	if err != nil {
		return nil
	}
	return func() {}
}

// syncCatalog does at once what each agent's anti-entropy does within two minutes of a restore.
func (f *fleet) syncCatalog() error {
	for _, m := range f.members {
		listed, _, err := f.root(m).Catalog().Node(m.name, nil)
		services, agentErr := f.root(m).Agent().Services()
		if err = errors.Join(err, agentErr); err != nil || listed == nil {
			return err
		}
		for id, s := range listed.Services {
			if services[id] == nil && strings.HasPrefix(id, "app-") {
				_, err = f.root(m).Catalog().Deregister(&api.CatalogDeregistration{Node: m.name, ServiceID: s.ID}, nil)
			}
		}
		for id, s := range services {
			if old := listed.Services[id]; strings.HasPrefix(id, "app-") && (old == nil || !maps.Equal(old.Meta, s.Meta) || !slices.Equal(old.Tags, s.Tags)) {
				s.Datacenter = "" // a recent agent lists it, and refuses it here
				_, err = f.root(m).Catalog().Register(&api.CatalogRegistration{Node: m.name, Address: listed.Node.Address, Service: s, SkipNodeUpdate: true}, nil)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
