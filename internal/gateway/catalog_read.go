package gateway

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/catalog"
)

// parallelReads is how many nodes of one transaction are read at once. It leaves room in the lane for others.
const parallelReads = 3

// atPlace sends every call to the datacenter, the partition and the namespace of a place.
type atPlace struct {
	consulapi.Consul
	place consulwire.Place
}

func (a atPlace) Call(ctx context.Context, method, path string, query url.Values, body any) ([]byte, uint64, error) {
	full := consulapi.Query("dc", a.place.Datacenter, "partition", a.place.Partition, "ns", a.place.Namespace)
	maps.Copy(full, query)
	return a.Consul.Call(ctx, method, path, full, body)
}

// readCatalog returns the parts of a write that may be more than heartbeats, each with what the catalog has.
func (c *call) readCatalog(steps []*consulwire.Step) ([]*catalog.Part, error) {
	parts := catalog.Parts(steps)
	group, ctx := errgroup.WithContext(c.ctx)
	group.SetLimit(parallelReads)
	for _, p := range parts {
		reader := c.at(p.Place)
		reader.ctx = ctx
		group.Go(func() error { return reader.readPart(p) })
	}
	err := group.Wait()
	return slices.DeleteFunc(parts, (*catalog.Part).IsHeartbeat), err
}

// readPart reads consistently: a server that lags would have a write judged against a node or checks that are gone.
func (c *call) readPart(p *catalog.Part) (err error) {
	client := consulapi.Client{Consul: atPlace{c, p.Place}}
	p.Stored.Checks, err = client.NodeChecks(c.ctx, consulapi.Consistent, p.Place.Node, nil)
	if err != nil || p.IsHeartbeat() {
		return err
	}
	// A node may have thousands of services, so the one that is written is tried alone.
	// The filter minds case, which the catalog does not: finding nothing proves nothing.
	if id := onlyServiceOf(p); plainID.MatchString(id) {
		only := consulapi.Query("filter", `ID == "`+id+`"`)
		p.Stored.Node, p.Stored.Services, err = client.Node(c.ctx, consulapi.Consistent, p.Place.Node, only)
		if err != nil || len(p.Stored.Services) > 0 && !p.ChangesNode() {
			return err
		}
	}
	p.Stored.Node, p.Stored.Services, err = client.Node(c.ctx, consulapi.Consistent, p.Place.Node, nil)
	switch {
	case err != nil:
		return err
	case p.Stored.Node == nil:
		return c.refuseHiddenNode(p)
	case p.ChangesNode():
		return c.addHiddenServices(&p.Stored, p.Place)
	}
	return nil
}

// addHiddenServices adds what only registrar's token sees on a node.
// A token that may write the node moves or deletes all its services, also those that it may not read.
func (c *call) addHiddenServices(stored *catalog.Stored, place consulwire.Place) error {
	var seen catalog.Stored
	err := c.read(func(ctx context.Context) (err error) {
		seen, err = readStored(ctx, c.ownClient(place), consulapi.Consistent, place.Node)
		return err
	})
	if isForbidden(err) { // registrar's token may be of this datacenter alone
		return nil
	}
	stored.Add(seen)
	return err
}

// ownClient reads a place with registrar's own token.
func (g *Gateway) ownClient(place consulwire.Place) consulapi.Client {
	return consulapi.Client{Consul: atPlace{g.Host.Provider(), place}}
}

// readStored reads the services of a node, and the checks if it has any service.
func readStored(ctx context.Context, client consulapi.Client, how consulapi.Consistency, node string) (s catalog.Stored, err error) {
	s.Node, s.Services, err = client.Node(ctx, how, node, nil)
	if err == nil && len(s.Services) > 0 {
		s.Checks, err = client.NodeChecks(ctx, how, node, nil)
	}
	return s, err
}

// plainID matches what needs no escape in a filter.
var plainID = regexp.MustCompile(`^[\w.:@/-]+$`)

// onlyServiceOf returns the ID of the one service that a part writes to, or else "".
func onlyServiceOf(p *catalog.Part) string {
	var ids []string
	for _, step := range p.Steps {
		if step.Action == consulwire.SetService {
			ids = append(ids, step.ID)
		} else if step.Check.ServiceID != "" {
			ids = append(ids, step.Check.ServiceID)
		}
	}
	if ids = slices.Compact(ids); len(ids) == 1 {
		return ids[0]
	}
	return ""
}

// refuseHiddenNode is for a node that the catalog does not show. If that is for want of a right, a service
// could only be judged against a node that the client has made up, and a check not with its service at all.
func (c *call) refuseHiddenNode(p *catalog.Part) error {
	carried := map[model.Key]bool{{}: true} // a check of the node is outside policy
	for _, step := range p.Steps {
		if step.Action == consulwire.SetService {
			carried[catalog.Key(step.ID)] = true
		}
	}
	needsNode := p.Sets(consulwire.SetService) && !p.Sets(consulwire.SetNode)
	needsService := slices.ContainsFunc(p.Steps, func(s *consulwire.Step) bool {
		return s.Check.Type != "" && !carried[catalog.Key(s.Check.ServiceID)]
	})
	if !needsNode && !needsService {
		return nil
	}
	readable, err := c.permitted("node", "read", p.Place.Node)
	if err == nil && !readable[p.Place.Node] {
		err = refuse(http.StatusForbidden, "Permission denied: the token needs node:read on %q, since the write is judged against that node", p.Place.Node)
	}
	return err
}
