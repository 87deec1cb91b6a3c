package daemon

import (
	"cmp"
	"context"
	"slices"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/support/credential"
)

func (d *daemon) credentialFiles() []credential.Rotator {
	files := slices.Concat(d.watches.Credentials, d.probeCredentials.Load().Rotators())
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
	paths := d.rotation.Round(ctx, d.Log, func() (bool, error) { return d.rotateConsul(ctx) })
	agent := d.consul.Load().options
	paths = append(paths, agent.TokenFile, agent.CAFile, agent.CAPath, agent.CertFile, agent.KeyFile)
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

func (d *daemon) rotateConsul(ctx context.Context) (changed bool, err error) {
	if b := d.builtIn; b != nil && b.agent != nil {
		_, _ = b.agent.Rotate(ctx) // it reads local.token_file, whose faults the round has noted
	}
	rotated, err := d.consul.Load().Rotate(ctx)
	if d.gateway != nil {
		err = cmp.Or(err, d.gateway.RotateUpstream(ctx))
	}
	if rotated.Token {
		d.Log.Info("registering every service again with the new token; read `registrar status` before you revoke the old one")
		d.engine.Rewrite(core.DefaultProvider)
	}
	if rotated.Token || rotated.TLS {
		d.engine.Resync()
	}
	d.rememberToken()
	return rotated.Token || rotated.TLS, err
}
