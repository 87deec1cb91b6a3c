package daemon

import (
	"context"
	"sync"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/precedent"
	"github.com/policy-registrar/registrar/internal/precedent/memory"
	"github.com/policy-registrar/registrar/provider/consul"
)

// keepMemory comes before the engine and the gateway start, so that the file has their last word.
func (d *daemon) keepMemory(context.Context) error {
	if d.config.DataDir == "" {
		return nil
	}
	path := memory.FileIn(d.config.DataDir)
	if err := d.memory.Load(path); err != nil {
		d.Log.Warn("cannot read which services this node has had; ratchet tolerates what runs, and the baseline", "error", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		d.memory.Keep(ctx, path, func(err error) {
			d.Log.Warn("cannot save which services this node has had; will keep trying", "error", err)
		})
	})
	d.atExit(func() {
		stop()
		running.Wait()
	})
	return nil
}

// inCatalog finds precedents on other nodes, with the token in force.
func (d *daemon) inCatalog() []model.PrecedentFinder {
	return []model.PrecedentFinder{precedent.InCatalog(func(ctx context.Context, namespace, name string) ([]consul.Instance, error) {
		return d.consul.Load().InstancesIn(ctx, namespace, name)
	})}
}
