package cli

import (
	"context"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/cli/report"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/provider/catalog"
	"github.com/policy-registrar/registrar/provider/consul"
)

// catalogsFor returns the catalogs of a command that runs once, and so elects nobody.
func catalogsFor(c config.Services, agent *consul.Provider) (map[string]model.Catalog, error) {
	if !c.HasCatalog() {
		return nil, nil
	}
	return map[string]model.Catalog{config.CatalogProvider: catalog.New(agent, catalog.Options{ESM: c.External().ESM})}, c.CheckOwner()
}

// emptyCatalog is to a catalog what emptyAgent is to an agent.
type emptyCatalog struct {
	model.Catalog
	env model.Environment
}

func (e emptyCatalog) Environment(context.Context) (model.Environment, error) { return e.env, nil }

func (emptyCatalog) List(context.Context) (model.CatalogListing, error) {
	return model.CatalogListing{}, nil
}

// lookUpOnNode adds what a catalog holds, which a plan has just read.
func lookUpOnNode(ctx context.Context, c model.Catalog, node string, e *report.Explanation) error {
	found, err := c.Get(ctx, node, e.Ref())
	for _, s := range found.Services {
		e.Catalog = &report.Observed{Node: found.Node.Name, Service: s.Service.WithDefaults(), Checks: found.Checks}
	}
	return err
}
