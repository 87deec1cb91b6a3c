package model

import (
	"time"

	"github.com/policy-registrar/registrar/internal/marks"
)

// CatalogDefinition is a digest of the fields that consul-esm reads from the catalog, however their durations are spelt.
func (c Check) CatalogDefinition() string {
	read := Check{
		HTTP: c.HTTP, Method: c.Method, Header: c.Header, TCP: c.TCP, GRPC: c.GRPC, GRPCUseTLS: c.GRPCUseTLS,
		TLSServerName: c.TLSServerName, TLSSkipVerify: c.TLSSkipVerify,
		Interval: c.Interval, Timeout: c.Timeout, DeregisterCriticalServiceAfter: c.DeregisterCriticalServiceAfter,
	}
	for _, text := range []*string{&read.Interval, &read.Timeout, &read.DeregisterCriticalServiceAfter} {
		d, _ := time.ParseDuration(*text)
		*text = d.String()
	}
	return marks.Digest(read)
}
