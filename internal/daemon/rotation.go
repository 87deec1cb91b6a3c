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
	turn  sync.Mutex
	files []credential.Rotator

	mu     sync.Mutex
	states map[string]status.Credential
}

// follow names what later rounds rotate.
func (r *rotation) follow(files []credential.Rotator) {
	r.turn.Lock()
	defer r.turn.Unlock()
	for _, old := range r.files {
		if !slices.Contains(files, old) {
			r.set(status.Credential{Name: old.Name()})
		}
	}
	r.files = files
}

func (d *daemon) credentialFiles() []credential.Rotator {
	files := slices.Clone(d.watches.Credentials)
	if d.builtIn != nil {
		files = append(files, d.builtIn.token)
	}
	if d.gateway != nil {
		files = append(files, d.gateway.Certificates()...)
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
	link := d.consul.Load()
	agent := link.options
	paths := []string{agent.TokenFile, agent.CAFile, agent.CAPath, agent.CertFile, agent.KeyFile}
	for _, file := range r.files {
		changed, err := file.Rotate()
		d.noteRotation(ctx, file.Name(), changed, err)
		paths = append(paths, file.Paths()...)
	}
	if b := d.builtIn; b != nil && b.agent != nil {
		_, _ = b.agent.Rotate(ctx) // it reads local.token_file, whose faults are noted above
	}

	rotated, err := link.Rotate(ctx)
	if d.gateway != nil {
		if gatewayErr := d.gateway.RotateUpstream(ctx); err == nil {
			err = gatewayErr
		}
	}
	d.noteRotation(ctx, "consul credentials", rotated.Token || rotated.TLS, err)
	if rotated.Token {
		d.Log.Info("registering every service again with the new token; read `registrar status` before you revoke the old one")
		d.engine.Rewrite(core.DefaultProvider)
	}
	if rotated.Token || rotated.TLS {
		d.engine.Resync()
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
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
		now.Error = err.Error()
		if before.Error == "" {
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
	r.states[c.Name] = c
	if c == (status.Credential{Name: c.Name}) {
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
