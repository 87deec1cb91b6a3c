// Package fleet rolls one release of hooks out to every registrar of a datacenter, through
// Consul's KV store and catalog. docs/fleet.md is the guide, and lists the stored forms.
//
// A [Publisher] writes releases and the pointer, and a [Member] follows that pointer and leaves reports.
package fleet

import (
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
)

// format is the version of each stored form. The keys have it too.
const format = 1

// The defaults of the settings.
const (
	DefaultPrefix      = "registrar"
	DefaultService     = "registrar"
	DefaultReleaseSize = 8 << 20
	DefaultReportSize  = 64 << 10
)

// Settings are the fleet block, with the limits that concern it.
type Settings struct {
	Prefix, Service         string
	PublicKeyFile           string
	AllowUnsigned           bool
	Optional, Coordinator   bool
	ReleaseSize, ReportSize int
}

// Fleet is one fleet's part of Consul.
type Fleet struct {
	Settings
	KV consulapi.Client
}

// Key returns the key of something that the fleet stores.
func (f Fleet) Key(name string) string { return f.Prefix + "/v1/" + name }

// The names under the prefix.
const (
	// published holds the next two, so that a member follows both with one query.
	published    = "published/"
	pointerKey   = published + "pointer"
	candidateKey = published + "candidate"
	releases     = "releases/"
	reports      = "reports/"

	// These are for other packages too.
	PublisherKey   = "locks/publisher"
	ClaimsPrefix   = "claims/"
	CoordinatorKey = "locks/coordinator"
)

// longWait is for blocking queries. It is shorter than the write timeout of any agent.
const longWait = 25 * time.Second
