package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/catalog"
)

// parallelReads is how many nodes of one transaction are read at once. It leaves room in the lane for others.
const parallelReads = 3

// readCatalog returns the parts of a write that may be more than heartbeats, each with what the catalog has.
func (c *call) readCatalog(steps []*consulwire.Step) ([]*catalog.Part, error) {
	parts := catalog.Parts(steps)
	group, ctx := errgroup.WithContext(c.ctx)
	group.SetLimit(parallelReads)
	reader := *c
	reader.ctx = ctx
	for _, p := range parts {
		group.Go(func() error { return reader.readPart(p) })
	}
	err := group.Wait()
	return slices.DeleteFunc(parts, (*catalog.Part).IsHeartbeat), err
}

func (c *call) readPart(p *catalog.Part) error {
	answer, err := c.readPlace("/v1/health/node/", p.Place, "")
	if err != nil {
		return err
	}
	if p.Stored.Checks, err = consulwire.DecodeCatalogChecks(answer); err != nil {
		return fmt.Errorf("reading the checks of node %q: %w", p.Place.Node, err)
	}
	if p.IsHeartbeat() {
		return nil
	}
	// A node may have thousands of services, so the one that is written is tried alone.
	// The filter minds case, which the catalog does not: finding nothing proves nothing.
	if id := onlyServiceOf(p); plainID.MatchString(id) {
		if err := c.readNode(p, `ID == "`+id+`"`); err != nil || len(p.Stored.Services) > 0 && !p.ChangesNode() {
			return err
		}
	}
	if err := c.readNode(p, ""); err != nil || p.Stored.Node != nil {
		return err
	}
	return c.refuseHiddenNode(p)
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

func (c *call) readNode(p *catalog.Part, filter string) error {
	answer, err := c.readPlace("/v1/catalog/node/", p.Place, filter)
	if err != nil {
		return err
	}
	return decodeNode(p, answer)
}

func decodeNode(p *catalog.Part, answer []byte) error {
	var listed struct {
		Node struct {
			Node, Datacenter, Address string
			Meta                      map[string]string
		}
		Services map[string]consulwire.ListedService
	}
	if err := json.Unmarshal(answer, &listed); err != nil {
		return fmt.Errorf("reading node %q: %w", p.Place.Node, err)
	}
	p.Stored.Node, p.Stored.Services = nil, nil
	node := listed.Node
	if !strings.EqualFold(node.Node, p.Place.Node) { // Consul also finds a node by the start of its ID
		return nil
	}
	p.Stored.Node = &core.Node{Name: node.Node, Datacenter: node.Datacenter, Address: node.Address, Meta: node.Meta}
	for id, l := range listed.Services {
		service, err := l.Model()
		if err != nil {
			return fmt.Errorf("reading service %q of node %q: %w", id, node.Node, err)
		}
		p.Stored.Services = append(p.Stored.Services, service)
	}
	return nil
}

func (c *call) readPlace(prefix string, place consulwire.Place, filter string) ([]byte, error) {
	query := c.queryFor(http.MethodGet)
	for name, value := range map[string]string{"dc": place.Datacenter, "partition": place.Partition, "ns": place.Namespace, "filter": filter} {
		if value != "" {
			query.Set(name, value)
		}
	}
	return c.sendQuery(http.MethodGet, prefix+place.Node, query, nil)
}

// refuseHiddenNode is for a node that the catalog does not show. If that is for want of a right, a service
// could only be judged against a node that the client has made up, and a check not with its service at all.
func (c *call) refuseHiddenNode(p *catalog.Part) error {
	carried := map[string]bool{"": true} // a check of the node is outside policy
	for _, step := range p.Steps {
		if step.Action == consulwire.SetService {
			carried[strings.ToLower(step.ID)] = true
		}
	}
	needsNode := p.Sets(consulwire.SetService) && !p.Sets(consulwire.SetNode)
	needsService := slices.ContainsFunc(p.Steps, func(s *consulwire.Step) bool {
		return s.Check.Type != "" && !carried[strings.ToLower(s.Check.ServiceID)]
	})
	if !needsNode && !needsService {
		return nil
	}
	readable, err := c.at(p.Place).permittedTo("node", "read", p.Place.Node)
	if err == nil && !readable[p.Place.Node] {
		err = refuse(http.StatusForbidden, "Permission denied: the token needs node:read on %q, since the write is judged against that node", p.Place.Node)
	}
	return err
}
