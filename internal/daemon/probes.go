package daemon

import (
	"context"
	"crypto/tls"

	"github.com/policy-registrar/registrar/internal/probe"
)

// openProbeTLS never stops a start, since the gateway and most services need no probe's certificate.
func (d *daemon) openProbeTLS(context.Context) error {
	credentials, err := probe.OpenTLS(d.config.ProbeTLS)
	d.probeCredentials.Store(credentials)
	if err != nil {
		d.Log.Error("probes go without the files that cannot be used, until those are replaced", "error", err)
	}
	return nil
}

// probeTLS follows reloads and rotations, which the probers outlive.
func (d *daemon) probeTLS(host string) *tls.Config { return d.probeCredentials.Load().For(host) }
