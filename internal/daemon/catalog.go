package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/provider/catalog"
)

// externals is the provider catalog with its elections. It outlives reloads, and so do its terms.
type externals struct {
	mu sync.Mutex
	// provider is nil until a configuration has needed it, and isUsed is set once such a one is in force.
	provider    *catalog.Provider
	esm, isUsed bool
	// candidacies go by the name of the source. Each function ends one, and waits for that.
	candidacies map[string]func()
}

// currentConsul follows the link through reloads.
type currentConsul struct{ *daemon }

func (c currentConsul) Environment(ctx context.Context) (core.Environment, error) {
	return c.consul.Load().Environment(ctx)
}

func (c currentConsul) Call(ctx context.Context, method, path string, query url.Values, body any) ([]byte, uint64, error) {
	return c.consul.Load().Call(ctx, method, path, query, body)
}

// catalogsFor keeps the catalog once it has been used, so that services which have moved away can be removed from it.
func (d *daemon) catalogsFor(c config.Services) (map[string]model.Catalog, error) {
	x := &d.externals
	x.mu.Lock()
	defer x.mu.Unlock()
	switch esm := c.External().ESM; {
	case !c.HasCatalog() && !x.isUsed:
		return nil, nil
	case c.HasCatalog() && x.isUsed && esm != x.esm:
		return nil, errors.New("catalog.checks changes only with a restart")
	case !x.isUsed && (x.provider == nil || esm != x.esm):
		host, _ := os.Hostname()
		x.esm, x.provider = esm, catalog.New(currentConsul{d}, catalog.Options{
			Candidate: fmt.Sprintf("%s (pid %d)", host, os.Getpid()), ESM: esm, Logger: d.Log, LeadChanged: func() { d.engine.Resync() },
		})
	}
	return map[string]model.Catalog{config.CatalogProvider: x.provider}, c.CheckOwner()
}

func (x *externals) current() *catalog.Provider {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.provider
}

// observer feeds whichever provider there is.
func (x *externals) observer() core.Observer {
	return core.Observer{Status: func(s core.Status) {
		if s.Provider == config.CatalogProvider {
			x.current().Observer(config.CatalogProvider).Status(s)
		}
	}}
}

// standForElection makes the candidacies match the configuration in force. A source
// that has turned to another provider keeps its own, to remove what it leaves behind.
func (d *daemon) standForElection() {
	x, c := &d.externals, d.config.Services
	var ended []func()
	x.mu.Lock()
	if !x.isUsed && c.HasCatalog() {
		x.isUsed = true
		collectSooner()
	}
	if x.candidacies == nil {
		x.candidacies = map[string]func(){}
	}
	for source, end := range x.candidacies {
		if !slices.Contains(c.SourceNames(), source) {
			ended = append(ended, end)
			delete(x.candidacies, source)
		}
	}
	for _, source := range c.SourceNames() {
		if c.Providers[source] == config.CatalogProvider && x.candidacies[source] == nil {
			x.candidacies[source] = d.stand(x.provider, c.Owner, source)
		}
	}
	x.mu.Unlock()
	for _, end := range ended {
		end()
	}
}

// stand waits until the source has been read. A leader without files would probe nothing, and keep out one that has them.
func (d *daemon) stand(provider *catalog.Provider, owner, source string) (end func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var standing sync.WaitGroup
	standing.Go(func() {
		for !hasBeenRead(d.engine.Report(), source) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
		provider.Lead(ctx, owner, source)
	})
	return func() {
		cancel()
		standing.Wait()
	}
}

func hasBeenRead(report model.Report, source string) bool {
	return slices.ContainsFunc(report.Sources, func(s model.SourceStatus) bool { return s.Name == source && s.Complete }) ||
		slices.ContainsFunc(report.Services, func(s core.Status) bool { return s.Source == source && s.Entry != nil })
}

// resign comes after the engine's last writes, which need the locks.
func (x *externals) resign() {
	x.mu.Lock()
	candidacies := x.candidacies
	x.candidacies = nil
	x.mu.Unlock()
	var ending sync.WaitGroup
	for _, end := range candidacies {
		ending.Go(end)
	}
	ending.Wait()
}

func (x *externals) elections() (elections []status.Election) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, source := range slices.Sorted(maps.Keys(x.candidacies)) {
		l := x.provider.Leadership(source)
		e := status.Election{Source: source, Leader: l.Leader, Leading: l.Leading}
		if l.Err != nil {
			e.Error = redact.Text(l.Err.Error())
		}
		elections = append(elections, e)
	}
	return elections
}

// standsBy reports whether another process leads a service's source, so that this one has no write to wait for.
func (x *externals) standsBy(s core.Status) bool {
	if s.Provider != config.CatalogProvider || s.Decision == nil {
		return false
	}
	l := x.current().Leadership(s.Source)
	return l.Leader != "" && !l.Leading
}
