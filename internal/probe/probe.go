// Package probe asks services how they are. It runs HTTP, TCP and gRPC checks as a Consul agent does, for the
// providers that have no agent, and the probes whose results hooks see.
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// Consul's bounds and defaults.
const (
	minInterval        = time.Second
	defaultTimeout     = 10 * time.Second
	defaultOutputBytes = 4096
)

// Knows reports whether a [Prober] takes a type of check.
func Knows(t model.CheckType) bool { return probes[t] != nil }

// Interval is the time between two probes of a check.
func Interval(k model.Check) time.Duration {
	d, _ := time.ParseDuration(k.Interval)
	return max(d, minInterval)
}

// Timeout bounds one probe.
func Timeout(k model.Check) time.Duration {
	d, _ := time.ParseDuration(k.Timeout)
	return cmp.Or(d, defaultTimeout)
}

// Prober runs checks. The zero value trusts the system's authorities, and has no client certificate.
type Prober struct {
	// TLS, if set, returns what to trust and to present when a host is dialled, or nil for the defaults.
	TLS func(host string) *tls.Config
	// Dial, if set, makes the connections for HTTP. Tests in virtual time have no network.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Run probes once. Any reader sees the output, so it has none of the check's secrets, and no words of the endpoint.
func (p Prober) Run(ctx context.Context, k model.Check) (status model.Health, output string) {
	ctx, cancel := context.WithTimeout(ctx, Timeout(k))
	defer cancel()
	return probes[k.Type](p, ctx, k)
}

// Cut returns as much of an output as a check keeps.
func Cut(k model.Check, output string) string {
	if limit := cmp.Or(max(k.OutputMaxSize, 0), defaultOutputBytes); len(output) > limit {
		return strings.Clone(strings.ToValidUTF8(output[:limit], ""))
	}
	return output
}

// Streak counts results in a row: up for passing or warning, down for critical. It is zero before the first.
type Streak int

// Count takes in a result of a check that has a status, and returns the status to report, if any.
// As in Consul, the first result counts at once, and a warning is a success.
func (s *Streak) Count(k model.Check, status, result model.Health) (_ model.Health, report bool) {
	first := *s == 0
	if result == model.Critical {
		*s = min(*s, 0) - 1
	} else {
		*s = max(*s, 0) + 1
	}
	switch n := int(*s); {
	case first, n >= max(k.SuccessBeforePassing, 1), -n >= max(k.FailuresBeforeCritical, 1):
		return result, true
	case k.FailuresBeforeWarning > 0 && -n >= k.FailuresBeforeWarning && status == model.Passing:
		return model.Warning, true
	}
	return status, false
}
