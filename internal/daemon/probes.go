package daemon

import (
	"context"
	"crypto/tls"

	"github.com/policy-registrar/registrar/internal/probe"
)

func (d *daemon) openProbeTLS(context.Context) error {
	credentials, err := probe.OpenTLS(d.config.ProbeTLS)
	d.probeCredentials.Store(credentials)
	return err
}

// probeTLS follows reloads and rotations, which the probers outlive.
func (d *daemon) probeTLS(host string) *tls.Config { return d.probeCredentials.Load().For(host) }
