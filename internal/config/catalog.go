package config

import (
	"cmp"
	"errors"

	"github.com/hashicorp/hcl/v2"

	"github.com/policy-registrar/registrar/internal/source/definition"
)

// CatalogProvider names the provider for services without an agent.
const CatalogProvider = "catalog"

type catalogSyntax struct {
	Node   *hcl.Attribute `hcl:"node,optional"`
	Checks *hcl.Attribute `hcl:"checks,optional"`
}

func (l *loader) catalog(f fileSyntax, c *Config) {
	for _, source := range f.Sources {
		if source.Kind != "file" && c.Services.Providers[source.Name] == CatalogProvider {
			l.fail(source.Provider.Range, `the provider catalog is for sources of the kind "file"`)
		}
	}
	if c.GatewayProvider == CatalogProvider {
		l.fail(f.Gateway.Provider.Range, "a gateway stands before an agent, so its provider cannot be catalog")
	}
	if f.Catalog == nil {
		return
	}
	checks := l.oneOf(f.Catalog.Checks, "registrar", "esm")
	c.Services.Catalog = &definition.External{Node: l.name(f.Catalog.Node), ESM: checks == "esm"}
}

// HasCatalog reports whether the provider catalog is in use. Its block alone keeps it so, for the sake of services that have moved away.
func (s Services) HasCatalog() bool { return s.Catalog != nil || s.Uses(CatalogProvider) }

// External is the catalog block, or its defaults.
func (s Services) External() definition.External { return *cmp.Or(s.Catalog, &definition.External{}) }

// SetProvider names the provider of a source.
func (s *Services) SetProvider(source, provider string) {
	if s.Providers == nil {
		s.Providers = map[string]string{}
	}
	s.Providers[source] = provider
}

// CheckOwner refuses the default owner with the provider catalog, where every registrar of a datacenter would share it.
func (s Services) CheckOwner() error {
	if s.Uses(CatalogProvider) && s.Owner == Default().Services.Owner {
		return errors.New(`the provider catalog needs an owner other than "default", since the whole datacenter shares it; set owner in the configuration, or give --owner`)
	}
	return nil
}
