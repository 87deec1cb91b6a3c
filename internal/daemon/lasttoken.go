package daemon

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/atomicwriter"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/hookset"
	"github.com/policy-registrar/registrar/internal/marks"
)

// lastToken remembers, by its digest, the token with which the services were last registered.
// The agent syncs each service with that token, and does not tell which it is.
type lastToken struct {
	// path is empty if there is nowhere to keep it.
	path, digest string
}

// recallToken has every service registered again if the token has changed since the last run.
func (d *daemon) recallToken(context.Context) error {
	dir := hookset.StateDir(d.config, "token")
	if dir == "" {
		return nil
	}
	link := d.consul.Load()
	d.lastToken.path = filepath.Join(dir, "v1", marks.Digest([]string{d.config.Services.Owner, link.options.Address}))
	digest, _ := os.ReadFile(d.lastToken.path) // without it, the catalog check finds each service that has stopped following
	d.lastToken.digest = string(digest)
	if d.lastToken.digest != "" && d.lastToken.digest != link.TokenDigest() {
		d.Log.Info("registering every service again, since the Consul token has changed since the last run")
		d.engine.Rewrite(core.DefaultProvider)
	}
	return nil
}

// rememberToken stores the token in force once no service waits for it, so that a stop in between loses nothing.
func (d *daemon) rememberToken() {
	last, digest := &d.lastToken, d.consul.Load().TokenDigest()
	if last.path == "" || digest == last.digest {
		return
	}
	report := d.engine.Report()
	if len(d.unready(report)) > 0 || slices.ContainsFunc(report.Services, func(s model.Status) bool { return s.State == model.StatePending }) {
		return
	}
	if os.MkdirAll(filepath.Dir(last.path), 0o700) == nil && atomicwriter.WriteFile(last.path, []byte(digest), 0o600) == nil {
		last.digest = digest
	}
}
