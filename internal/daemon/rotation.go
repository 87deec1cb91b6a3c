package daemon

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/credential"
)

// rotation takes in tokens and certificates as their files change.
type rotation struct {
	// turn is held for a whole round, which may wait for the agent.
	turn    sync.Mutex
	running *registry
	files   []credential.Rotator
	// rewriting is set until every service has been registered with a new token.
	rewriting bool

	mu     sync.Mutex
	states map[string]status.Credential
}

// follow names what later rounds rotate. A rewrite passes on to the next engine.
func (r *rotation) follow(running *registry, files []credential.Rotator) {
	r.turn.Lock()
	defer r.turn.Unlock()
	if r.running != running && (r.rewriting || running.newToken) {
		r.rewriting = true
		running.engine.Rewrite(core.DefaultProvider)
	}
	for _, old := range r.files {
		if !slices.Contains(files, old) {
			r.set(status.Credential{Name: old.Name()})
		}
	}
	r.running, r.files = running, files
}

func (d *daemon) credentialFiles() []credential.Rotator {
	files := slices.Clone(d.watches.Credentials)
	if d.builtIn != nil {
		files = append(files, d.builtIn.token)
	}
	if d.gateway != nil {
		files = append(files, d.gateway.Certificates)
	}
	if d.admin != nil {
		files = append(files, d.admin.Token, d.admin.Certificates)
	}
	return files
}

// rotate is one round. It returns the paths to watch.
func (d *daemon) rotate(ctx context.Context) []string {
	r := &d.rotation
	r.turn.Lock()
	defer r.turn.Unlock()
	agent := r.running.options
	paths := []string{agent.TokenFile, agent.CAFile, agent.CAPath, agent.CertFile, agent.KeyFile}
	for _, file := range r.files {
		changed, err := file.Rotate()
		d.noteRotation(ctx, file.Name(), changed, err)
		paths = append(paths, file.Paths()...)
	}
	if b := d.builtIn; b != nil && b.agent != nil {
		_, _ = b.agent.Rotate(ctx) // it reads local.token_file, whose faults are noted above
	}

	r.rewriting = r.rewriting && hasWorkLeft(r.running.engine.Report())
	rotated, err := r.running.consul.Rotate(ctx)
	if d.gateway != nil {
		if gatewayErr := d.gateway.RotateUpstream(ctx); err == nil {
			err = gatewayErr
		}
	}
	d.noteRotation(ctx, "consul credentials", rotated.Token || rotated.TLS, err)
	if rotated.Token {
		d.Log.Info("registering every service again with the new token; read `registrar status` before you revoke the old one")
		r.rewriting = true
		r.running.engine.Rewrite(core.DefaultProvider)
	}
	if rotated.Token || rotated.TLS {
		r.running.engine.Resync()
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// hasWorkLeft reports whether an engine has yet to write something that it may write.
func hasWorkLeft(report core.Report) bool {
	return slices.ContainsFunc(report.Sources, func(s core.SourceStatus) bool { return s.Reported.IsZero() }) ||
		slices.ContainsFunc(report.Services, func(s core.Status) bool {
			return s.State == core.StatePending || s.State == core.StateFailing && s.Decision != nil && s.Decision.Verdict == core.Allow
		})
}

func (d *daemon) noteRotation(ctx context.Context, name string, changed bool, err error) {
	if ctx.Err() != nil {
		return
	}
	d.rotation.mu.Lock()
	before := d.rotation.states[name]
	d.rotation.mu.Unlock()
	now := status.Credential{Name: name, Rotated: before.Rotated}
	if changed {
		now.Rotated = time.Now()
		d.Log.Info("rotated", "what", name)
	}
	if err != nil {
		if now.Error = err.Error(); before.Error == "" {
			d.Log.Error("cannot take in new files; the old ones stay in force", "what", name, "error", err)
		}
	}
	d.rotation.set(now)
}

func (r *rotation) set(c status.Credential) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.states == nil {
		r.states = map[string]status.Credential{}
	}
	if r.states[c.Name] = c; c == (status.Credential{Name: c.Name}) {
		delete(r.states, c.Name)
	}
}

func (r *rotation) status() []status.Credential {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := slices.AppendSeq([]status.Credential{}, maps.Values(r.states))
	slices.SortFunc(all, func(a, b status.Credential) int { return strings.Compare(a.Name, b.Name) })
	return all
}
