package core

import (
	"context"
	"net"
)

// DialProbesWith lets probes reach servers in virtual time.
func (o *Options) DialProbesWith(dial func(ctx context.Context, network, address string) (net.Conn, error)) {
	o.dialProbe = dial
}
