// Package externals keeps a process's provider for services without an agent, and stands in the election of each
// source that uses it. Both outlive reloads.
package externals

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/internal/support/text"
	"github.com/policy-registrar/registrar/provider/catalog"
)

// Externals is safe for concurrent use once its fields are set. Engine may be set after the first call of Catalogs.
type Externals struct {
	Consul catalog.Consul
	Engine *core.Engine
	Log    hclog.Logger
	// ProbeTLS is that of [catalog.Options].
	ProbeTLS func(host string) *tls.Config

	mu sync.Mutex
	// provider is nil until a configuration has needed it, and isUsed is set once such a one is in force.
	provider    *catalog.Provider
	esm, isUsed bool
	// candidacies go by the name of the source. Each function ends one, and waits for that.
	candidacies map[string]func()
}

// Catalogs returns those of an engine. A catalog that has been used stays, so that services can be removed from it.
func (x *Externals) Catalogs(c config.Services) (map[string]model.Catalog, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch esm := c.External().ESM; {
	case !c.HasCatalog() && !x.isUsed:
		return nil, nil
	case c.HasCatalog() && x.isUsed && esm != x.esm:
		return nil, errors.New("catalog.checks changes only with a restart")
	case !x.isUsed && (x.provider == nil || esm != x.esm):
		host, _ := os.Hostname()
		x.esm, x.provider = esm, catalog.New(x.Consul, catalog.Options{
			Candidate: fmt.Sprintf("%s (pid %d)", host, os.Getpid()), ESM: esm, Logger: x.Log, ProbeTLS: x.ProbeTLS,
			LeadChanged: func() { x.Engine.Resync() },
		})
	}
	return map[string]model.Catalog{config.CatalogProvider: x.provider}, c.CheckOwner()
}

func (x *Externals) current() *catalog.Provider {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.provider
}

// Observer feeds whichever provider there is.
func (x *Externals) Observer() model.Observer {
	return model.Observer{Status: func(s model.Status) {
		if s.Provider == config.CatalogProvider {
			x.current().Observer(config.CatalogProvider).Status(s)
		}
	}}
}

// Follow makes the candidacies match the configuration in force, and waits for those that end. A source
// that has turned to another provider keeps its own, to remove what it leaves behind.
func (x *Externals) Follow(c config.Services) {
	var ending sync.WaitGroup
	defer ending.Wait()
	x.mu.Lock()
	defer x.mu.Unlock()
	x.isUsed = x.isUsed || c.HasCatalog()
	before := x.candidacies
	x.candidacies = map[string]func(){}
	for _, source := range c.SourceNames() {
		if end := before[source]; end != nil {
			x.candidacies[source] = end
			delete(before, source)
		} else if c.Providers[source] == config.CatalogProvider {
			x.candidacies[source] = x.stand(x.provider, c.Owner, source)
		}
	}
	for _, end := range before {
		ending.Go(end)
	}
}

// Resign ends every candidacy. It comes after the engine's last writes, which need the locks.
func (x *Externals) Resign() { x.Follow(config.Services{}) }

// stand waits until the source has been read. A leader without files would probe nothing, and keep out one with them.
func (x *Externals) stand(provider *catalog.Provider, owner, source string) (end func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for !status.HasBeenRead(x.Engine.Report(), source) {
			if !backoff.Sleep(ctx, 100*time.Millisecond) {
				return
			}
		}
		provider.Lead(ctx, owner, source)
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// Elections are sorted by source.
func (x *Externals) Elections() (elections []status.Election) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, source := range slices.Sorted(maps.Keys(x.candidacies)) {
		l := x.provider.Leadership(source)
		elections = append(elections, status.Election{
			Source: source, Leader: l.Leader, Leading: l.Leading, Error: redact.Text(text.OfError(l.Err)),
		})
	}
	return elections
}
