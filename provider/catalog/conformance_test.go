package catalog

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/internal/testenv/modern"
	"github.com/policy-registrar/registrar/provider/consul"
)

func TestConformance(t *testing.T) {
	for _, version := range append([]string{""}, modern.Versions...) {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			agent, err := consul.New(consul.Options{Address: testenv.Consul(t, testenv.AgentOptions{As: version}).Address})
			testenv.Must(t, err)
			defer agent.Close()
			providertest.Conformance(t, oneNode{New(agent, Options{})})
		})
	}
}

// oneNode shows one node of a catalog as an agent. It marks what it writes as an engine
// would, and its heartbeats take the way of a probe's result.
type oneNode struct{ *Provider }

const nodeName, sourceName = "Node-1", "files"

var fingerprint = " " + marks.Fingerprint("ttl", "00")

func (o oneNode) List(ctx context.Context) (listing model.Listing, _ error) {
	o.lastRead = reading{} // what the suite sees comes from Consul
	listed, err := o.Provider.List(ctx)
	for _, n := range listed.Nodes {
		for _, s := range n.Services {
			listing.Services = append(listing.Services, s.Service)
		}
		for _, c := range n.Checks {
			c.Notes = strings.TrimSuffix(c.Notes, fingerprint)
			listing.Checks = append(listing.Checks, c)
		}
	}
	return listing, err
}

func (o oneNode) Get(ctx context.Context, _ model.Ref) (model.Listing, error) { return o.List(ctx) }

func (o oneNode) Checks(ctx context.Context) ([]model.CheckState, error) {
	listing, err := o.List(ctx)
	return listing.Checks, err
}

// edit commits a change that starts as the service is registered.
func (o oneNode) edit(ctx context.Context, ref model.Ref, edit func(*model.CatalogChange)) error {
	n, err := o.Provider.Get(ctx, nodeName, ref)
	if err != nil {
		return err
	}
	change := model.CatalogChange{Source: sourceName, Node: model.Node{Name: nodeName}, Ref: ref}
	for _, s := range n.Services {
		change.Service, change.Revision = new(s.Service.AsSubmitted()), s.Revision
	}
	edit(&change)
	if change.Service != nil {
		s := model.Instance{Service: change.Service.WithScope(o.env.Namespace, o.env.Partition)}.Marked("owner", sourceName)
		s.Checks = slices.Clone(s.Checks)
		for i := range s.Checks {
			s.Checks[i].Notes += fingerprint
		}
		change.Service = &s
	}
	return o.Commit(ctx, change)
}

func (o oneNode) Register(ctx context.Context, s model.Service) error {
	return o.edit(ctx, s.Ref(), func(c *model.CatalogChange) { c.Service = &s })
}

func (o oneNode) RegisterCheck(ctx context.Context, ref model.Ref, check model.Check) error {
	return o.edit(ctx, ref, func(c *model.CatalogChange) { c.Service.Checks = []model.Check{check} })
}

func (o oneNode) Deregister(ctx context.Context, ref model.Ref) error {
	return o.edit(ctx, ref, func(c *model.CatalogChange) { c.Service = nil })
}

func (o oneNode) DeregisterCheck(ctx context.Context, ref model.Ref, id string) error {
	return o.edit(ctx, ref, func(c *model.CatalogChange) { c.DropChecks = []string{id} })
}

func (o oneNode) Heartbeat(ctx context.Context, ref model.Ref, id string, status model.Health, output string) error {
	r := &runner{source: o.source(sourceName), service: model.NewKey(nodeName, ref.Namespace, ref.ID), check: &model.Check{ID: id, Type: model.CheckTTL}}
	if _, _, isOurs := r.find(o.node(nodeName)); !isOurs {
		return errors.New("there is no such check")
	}
	return o.setStatus(&term{ctx: ctx}, r, status, output)
}
