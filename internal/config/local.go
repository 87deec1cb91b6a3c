package config

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"

	"github.com/policy-registrar/registrar/core"
)

// LocalProvider names the built-in catalog.
const LocalProvider = "local"

// Local is the local block.
type Local struct {
	HTTP      string `hcl:"http,optional"`
	DNS       string `hcl:"dns,optional"`
	TokenFile string `hcl:"token_file,optional"`
}

// UseLocal turns the built-in catalog on, with the default addresses where none are given.
func (c *Config) UseLocal() {
	c.Local = cmp.Or(c.Local, &Local{})
	c.Local.HTTP, c.Local.DNS = cmp.Or(c.Local.HTTP, "127.0.0.1:8591"), cmp.Or(c.Local.DNS, "127.0.0.1:8653")
}

// SourceNames lists every source.
func (s Services) SourceNames() []string {
	var names []string
	for _, f := range s.Files {
		names = append(names, f.Name)
	}
	for _, d := range s.Docker {
		names = append(names, d.Name)
	}
	return names
}

// Uses reports whether any source sends its services to a provider.
func (s Services) Uses(provider string) bool {
	return slices.ContainsFunc(s.SourceNames(), func(name string) bool { return cmp.Or(s.Providers[name], core.DefaultProvider) == provider })
}

func (l *loader) provider(a *hcl.Attribute) string {
	return l.oneOf(a, core.DefaultProvider, LocalProvider, CatalogProvider)
}

func (l *loader) local(f fileSyntax, c *Config) {
	for _, source := range f.Sources {
		if source.Provider != nil {
			c.Services.SetProvider(source.Name, l.provider(source.Provider))
		}
	}
	if f.Gateway != nil {
		c.GatewayProvider = l.provider(f.Gateway.Provider)
	}
	c.Local = f.Local
	if c.Local != nil || slices.Contains(append(slices.Collect(maps.Values(c.Services.Providers)), c.GatewayProvider), LocalProvider) {
		c.UseLocal()
		c.Local.TokenFile = l.path(c.Local.TokenFile)
	}
}
