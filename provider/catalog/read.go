package catalog

import (
	"context"
	"encoding/json"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
)

const (
	// readConcurrency bounds the reads in flight on the servers.
	readConcurrency = 4
	// trustIndexes is how long unchanged indexes spare a reading. They do not move when the token's rights do.
	trustIndexes = time.Minute
)

// List implements [model.Catalog]. While no node, service or check of the datacenter changes, it makes two small calls.
func (p *Provider) List(ctx context.Context) (listing model.CatalogListing, _ error) {
	p.listing.Lock()
	defer p.listing.Unlock()
	now := reading{at: time.Now()}
	onlyIndex := consulapi.Query("node-meta", "registrar-none:none") // which no node has
	for i, route := range []string{"catalog/services", "health/state/any"} {
		var err error
		if now.indexes[i], err = p.read(ctx, route, onlyIndex, nil); err != nil {
			return listing, err
		}
	}
	// Each namespace has indexes of its own.
	if now.indexes != p.lastRead.indexes || now.at.Sub(p.lastRead.at) > trustIndexes || p.hasNamespaces() {
		if err := p.readAll(ctx); err != nil {
			return listing, err
		}
		p.lastRead = now
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	for _, n := range p.nodes {
		if n.listed != nil {
			listing.Nodes = append(listing.Nodes, n.whole())
		}
	}
	listing.Leads, listing.Terms = p.leads()
	return listing, nil
}

// Get implements [model.Catalog].
func (p *Provider) Get(ctx context.Context, name string, service model.Ref) (found model.CatalogNode, _ error) {
	if p.isStale(name) {
		if err := p.withWriteLock(ctx, func() error { return p.freshen(ctx, name) }); err != nil {
			return found, err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	n, key := p.node(name), keyOf(service.Namespace, service.ID)
	found = model.CatalogNode{Node: n.Node, HasAgent: n.hasAgent}
	if s, exists := n.services[key]; exists && !n.hasAgent {
		found.Services, found.Checks = []model.CatalogService{s}, n.statesOf(key)
	}
	return found, nil
}

// node is called under the lock. One that is not known is taken not to exist, which any write of it verifies.
func (p *Provider) node(name string) *node {
	key := nodeKey(name)
	if p.nodes[key] == nil {
		p.nodes[key] = newNode(name)
	}
	return p.nodes[key]
}

// change is called under the write lock.
func (p *Provider) change(name string, edit func(*node)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := p.node(name)
	edit(n)
	p.tick++
	n.asOf = p.tick
}

func (p *Provider) hasNamespaces() (has bool) {
	p.locked(func() { has = p.env.Namespace != "" })
	return has
}

// inNamespace returns a query for one namespace, or "*" for all.
func (p *Provider) inNamespace(namespace string) url.Values {
	if !p.hasNamespaces() {
		return nil
	}
	return url.Values{"ns": {namespace}}
}

// readAll lets writes go on meanwhile. The nodes that they touch are then read again.
func (p *Provider) readAll(ctx context.Context) error {
	var began int
	p.locked(func() { began = p.tick })
	var listed []json.RawMessage
	if _, err := p.read(ctx, "catalog/nodes", nil, &listed); err != nil {
		return err
	}
	nodes := make(map[string]*node, len(listed))
	for _, object := range listed {
		n := newNode("")
		if err := n.setListed(object); err != nil {
			return err
		}
		if model.FitsPath(n.Name) { // no entry may name any other
			nodes[nodeKey(n.Name)] = n
		}
	}
	if err := p.fill(ctx, nodes, "health/state/any"); err != nil {
		return err
	}

	var touched []string
	err := p.withWriteLock(ctx, func() error {
		p.locked(func() {
			for name, n := range p.nodes {
				if n.asOf > began {
					nodes[name], touched = n, append(touched, name)
				}
			}
			p.nodes = nodes
			p.tick++
		})
		return nil
	})
	for _, name := range touched {
		if err == nil {
			err = p.withWriteLock(ctx, func() error { return p.readNode(ctx, name) })
		}
	}
	return err
}

func (p *Provider) isStale(name string) (is bool) {
	p.locked(func() { is = p.node(name).isStale })
	return is
}

// freshen is readNode for a node that is stale.
func (p *Provider) freshen(ctx context.Context, name string) error {
	if !p.isStale(name) {
		return nil
	}
	return p.readNode(ctx, name)
}

// readNode is called under the write lock.
func (p *Provider) readNode(ctx context.Context, name string) error {
	read := newNode(name)
	if err := p.fill(ctx, map[string]*node{nodeKey(name): read}, "health/node/"+name); err != nil {
		return err
	}
	p.change(name, func(n *node) { *n = *read })
	return nil
}

// fill reads the checks of nodes from a route, and the services of those that have no agent.
func (p *Provider) fill(ctx context.Context, nodes map[string]*node, checksRoute string) error {
	readChecks := func(namespace string) error {
		var checks []listedCheck
		_, err := p.read(ctx, checksRoute, p.inNamespace(namespace), &checks)
		for _, c := range checks {
			if n := nodes[nodeKey(c.Node)]; n != nil && !n.hasAgent {
				n.putCheck(c)
			}
		}
		return err
	}
	if err := readChecks(model.DefaultScope); err != nil {
		return err
	}
	group, reading := errgroup.WithContext(ctx)
	group.SetLimit(readConcurrency)
	for _, n := range nodes {
		if n.hasAgent {
			n.checks, n.checksOf = nil, nil
		}
		if !n.hasAgent || n.listed == nil {
			group.Go(func() error { return p.readServices(reading, n) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	read := map[string]bool{"": true}
	for _, n := range nodes {
		for key := range n.services {
			if !read[key.Namespace] { // the routes for checks are not known to take a wildcard
				read[key.Namespace] = true
				if err := readChecks(key.Namespace); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (p *Provider) readServices(ctx context.Context, n *node) error {
	answer, err := p.client.ListNode(ctx, consulapi.Leader, n.Name, p.inNamespace("*"))
	if err != nil {
		return err
	}
	if answer.Node == nil {
		*n = *newNode(n.Name)
		return nil
	}
	for _, s := range answer.Services {
		if err := n.putService(s); err != nil {
			return err
		}
	}
	return n.setListed(answer.Listed)
}
