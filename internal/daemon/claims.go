package daemon

import (
	"context"
	"sync"

	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/hookset"
)

// keepClaims gives a process that is in no fleet a storage, so that a restart ends no grace.
func (d *daemon) keepClaims(context.Context) error {
	if d.claimStore == nil && d.config.DataDir != "" {
		d.storeClaims(claims.StoreOptions{Folder: claims.FolderIn(d.config.DataDir)})
	}
	return nil
}

// storeClaims comes before the gateway starts, so that the store outlasts it.
func (d *daemon) storeClaims(opts claims.StoreOptions) {
	opts.Grace = d.config.Hooks.Brake.ClaimGrace
	d.claimStore = claims.NewStore(&d.claims, opts)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { d.claimStore.Run(ctx) })
	d.atExit(func() {
		stop()
		running.Wait()
	})
}

// countClaims comes before the engine and the gateway are told of new hooks, and done after that.
func (d *daemon) countClaims(set *hookset.Set) (done func()) {
	return claims.Configure(&d.claims, set.ClaimsDigest(), d.config.Hooks.Brake.ClaimGrace)
}
