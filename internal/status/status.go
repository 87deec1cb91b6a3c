// Package status is what a running registrar says of itself. The JSON of its types
// is a contract, which docs/monitoring.md describes.
package status

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Format is the version of [Status] as JSON. Fields may be added without changing it.
const Format = 1

// Status is one moment of a process.
type Status struct {
	Format  int       `json:"format"`
	Version string    `json:"version"`
	Owner   string    `json:"owner"`
	Started time.Time `json:"started"`
	Time    time.Time `json:"time"`
	// Unready has the reasons why /readyz fails.
	Unready []string `json:"unready"`

	// Services have problems first.
	Services    []Service    `json:"services"`
	Sources     []Source     `json:"sources"`
	Providers   []Provider   `json:"providers"`
	Hooks       []Hook       `json:"hooks"`
	HooksDigest string       `json:"hooks_digest"`
	Reload      Reload       `json:"reload"`
	Credentials []Credential `json:"credentials"`
	// LastGoodHooks is nil in a process that keeps none.
	LastGoodHooks *LastGoodHooks `json:"last_good_hooks,omitempty"`
	// HookWarnings are those of the configuration and the policies in force.
	HookWarnings []model.Problem `json:"hook_warnings,omitempty"`
	Bundles      []Bundle        `json:"bundles,omitempty"`
	// Fleet is nil without a fleet block.
	Fleet *Fleet `json:"fleet,omitempty"`
	// Elections are those of the sources whose provider is catalog.
	Elections []Election `json:"elections,omitempty"`
	// Tagged is set if no service has the ID or name that was asked for, to those that have it as a tag.
	Tagged []string `json:"tagged,omitempty"`
}

// The health of a source.
const (
	SourceOK = "ok"
	// SourceWaiting has not reported.
	SourceWaiting = "waiting"
	// SourceFailing has errors, or was read only in part.
	SourceFailing = "failing"
)

// Source is the health of a source.
type Source struct {
	Name     string          `json:"name"`
	Kind     string          `json:"kind"`
	Health   string          `json:"health"`
	Reported time.Time       `json:"reported,omitzero"`
	Services int             `json:"services"`
	Errors   []model.Problem `json:"errors,omitempty"`
	Warnings []model.Problem `json:"warnings,omitempty"`
	Skipped  []model.Skipped `json:"skipped,omitempty"`
	// BrakedUntil is set while the brake holds back its withdrawals.
	BrakedUntil time.Time `json:"braked_until,omitzero"`

	isPartial bool
	// problems have the errors first.
	problems []model.Problem
}

// NewSource describes a source, and leaves its services to be counted.
func NewSource(s model.SourceStatus) Source {
	source := Source{Name: s.Name, Kind: s.Kind, Health: SourceOK, Reported: s.Reported, Skipped: s.Skipped, BrakedUntil: s.BrakedUntil, isPartial: !s.Complete}
	for _, p := range s.Problems {
		if p.Warning {
			source.Warnings = append(source.Warnings, p)
		} else {
			source.Errors = append(source.Errors, p)
		}
	}
	source.problems = slices.Concat(source.Errors, source.Warnings)
	if s.Reported.IsZero() {
		source.Health = SourceWaiting
	} else if !s.Complete || len(source.Errors) > 0 {
		source.Health = SourceFailing
	}
	return source
}

// Provider is the health of a provider.
type Provider struct {
	Name    string    `json:"name"`
	Node    string    `json:"node"`
	Version string    `json:"version,omitempty"`
	Synced  time.Time `json:"synced,omitzero"`
	Error   string    `json:"error,omitempty"`
	// Overdue is set while it has given neither a listing nor an error for too long, as when it hangs.
	Overdue bool `json:"overdue,omitempty"`
	// CatalogError is why the catalog cannot be read, and CatalogUnchecked why it is not tried.
	CatalogError     string `json:"catalog_error,omitempty"`
	CatalogUnchecked string `json:"catalog_unchecked,omitempty"`
	// CatalogTried is when CatalogError was met.
	CatalogTried time.Time `json:"catalog_tried,omitzero"`
	// StoreError is why the last write of the built-in catalog to its disk failed.
	StoreError string `json:"store_error,omitempty"`

	nodeAddress string
}

// isSilent reports whether what it last listed may no longer be true.
func (p Provider) isSilent() bool { return p.Error != "" || p.Overdue }

// listingTime is what a provider gets to answer, beyond the longest wait between two resyncs.
const listingTime = 5 * time.Second

// NewProvider describes a provider that is read about once in each resync.
func NewProvider(p model.ProviderStatus, resync time.Duration) Provider {
	provider := Provider{Name: p.Name, Node: p.Environment.Node.Name, Version: p.Environment.ConsulVersion, Synced: p.Listed, nodeAddress: p.Environment.Node.Address}
	provider.Overdue = p.Err == nil && !p.Listed.IsZero() && time.Since(p.Listed) > resync+listingTime
	switch {
	case p.Err != nil:
		provider.Error = redact.Text(p.Err.Error())
	case errors.Is(p.CatalogErr, errors.ErrUnsupported):
		provider.CatalogUnchecked = p.CatalogErr.Error()
	case p.CatalogErr != nil:
		provider.CatalogError, provider.CatalogTried = p.CatalogErr.Error(), p.CatalogTried
	}
	return provider
}

// Hook is a hook in force.
type Hook struct {
	Name   string     `json:"name"`
	Kind   hooks.Kind `json:"kind"`
	Mode   hooks.Mode `json:"mode"`
	Digest string     `json:"digest"`
}

// Bundle is a bundle from a server.
type Bundle struct {
	// Name is its URL without credentials.
	Name string `json:"name"`
	// Revision is from the manifest of the one in force, and may be empty.
	Revision string `json:"revision"`
	// Answered is when its server last sent it, or said that it has no newer one.
	Answered time.Time `json:"answered,omitzero"`
	// Error is why the one in force may not be the server's newest.
	Error string `json:"error,omitempty"`
}

// Reload is the last attempt to load the configuration. The start is the first.
type Reload struct {
	Time     time.Time `json:"time"`
	Cause    string    `json:"cause"`
	Error    string    `json:"error,omitempty"`
	LastGood time.Time `json:"last_good"`
	// Braked is the digest of the hooks that brake.max_moved has refused, if that is the error.
	Braked string `json:"braked,omitempty"`
	// NeedsRestart names the settings that have changed and are not in force.
	NeedsRestart []string `json:"needs_restart,omitempty"`
}

// LastGoodHooks is the set of hooks that is kept for a start at which the configured one does not load.
type LastGoodHooks struct {
	// InForce is set from such a start until a reload succeeds. The reload's error says why.
	InForce bool      `json:"in_force"`
	Kept    time.Time `json:"kept,omitzero"`
	// Error is why the hooks in force could not be kept.
	Error string `json:"error,omitempty"`
}

// OnLastGoodHooks reports whether kept hooks stand in for the configured ones.
func (s Status) OnLastGoodHooks() bool { return s.LastGoodHooks != nil && s.LastGoodHooks.InForce }

// Credential is a token or a set of certificates whose files have changed since the start.
type Credential struct {
	Name    string    `json:"name"`
	Rotated time.Time `json:"rotated,omitzero"`
	// Error is why the files as they are now are not in force.
	Error string `json:"error,omitempty"`
}

// Problems lists what is wrong with the process itself, as opposed to one service.
func (s Status) Problems() (problems []string) {
	for _, p := range s.Providers {
		if p.Error != "" {
			problems = append(problems, "provider "+p.Name+": "+p.Error)
		} else if p.CatalogError != "" {
			problems = append(problems, "provider "+p.Name+": the catalog cannot be read: "+p.CatalogError)
		} else if p.StoreError != "" {
			problems = append(problems, "provider "+p.Name+": it refuses the changes that it cannot store: "+p.StoreError)
		}
	}
	for _, source := range s.Sources {
		if source.Health == SourceFailing && len(source.Errors) == 0 {
			problems = append(problems, "source "+source.Name+": it could not be read in full")
		}
	}
	for _, e := range s.Elections {
		if e.problem() != "" {
			problems = append(problems, "source "+e.Source+": "+e.problem())
		}
	}
	if s.OnLastGoodHooks() {
		fault := "do not load"
		if s.Reload.Braked != "" {
			fault = "are refused by the brake"
		}
		problems = append(problems, "the configured hooks "+fault+", and the last good ones, kept "+Ago(s.LastGoodHooks.Kept, s.Time)+", are in force: "+s.Reload.Error)
	} else if s.Reload.Braked != "" {
		problems = append(problems, "the last reload failed on the brake, which holds the previous settings in force: "+s.Reload.Error)
	} else if s.Reload.Error != "" {
		problems = append(problems, "the last reload failed, and the previous settings are in force: "+s.Reload.Error)
	}
	if s.Fleet != nil {
		for _, problem := range s.Fleet.Problems {
			problems = append(problems, "fleet: "+redact.Text(problem))
		}
	}
	for _, c := range s.Credentials {
		if c.Error != "" {
			problems = append(problems, c.Name+": the files cannot be used, and any old ones stay in force: "+c.Error)
		}
	}
	return append(problems, s.sourceErrors()...)
}

// sourceErrors has the first error of each file before any second one, so that one bad file hides no other.
func (s Status) sourceErrors() []string {
	var first, further []string
	for _, source := range s.Sources {
		hasError := map[string]bool{}
		for _, p := range source.Errors {
			if text := "source " + source.Name + ": " + p.String(); hasError[p.Origin] {
				further = append(further, text)
			} else {
				first = append(first, text)
			}
			hasError[p.Origin] = true
		}
	}
	return append(first, further...)
}

// Folded is a list of which only the start comes above the services, so that the worst of those stay in sight.
type Folded struct{ First, Rest []string }

// Fold splits a list.
func Fold(texts []string) Folded {
	const shown = 3
	n := min(len(texts), shown)
	return Folded{texts[:n], texts[n:]}
}

// Headline is one line about the last reload, for a service manager.
func (s Status) Headline() string {
	failure := strings.Join(strings.Fields(s.Reload.Error), " ")
	switch {
	case s.OnLastGoodHooks():
		return "running on the last good hooks: " + failure
	case failure != "":
		return "running; the last reload failed: " + failure
	case len(s.Reload.NeedsRestart) > 0:
		return "running; a restart is needed for: " + strings.Join(s.Reload.NeedsRestart, ", ")
	}
	return "running"
}

// Notices are what an operator should know of the process, and is no fault of it.
func (s Status) Notices() (notices []string) {
	for _, p := range s.Providers {
		if p.Overdue {
			notices = append(notices, "provider "+p.Name+" has not answered for "+Age(p.Synced, s.Time)+", so the health of its services is not known")
		}
	}
	for _, source := range s.Sources {
		if source.BrakedUntil.After(s.Time) {
			notices = append(notices, "source "+source.Name+" has withdrawn over half of its services, and the brake holds their removal for "+Age(s.Time, source.BrakedUntil)+" more")
		}
	}
	for _, name := range s.Reload.NeedsRestart {
		notices = append(notices, name+" has changed, and takes effect only after a restart")
	}
	return notices
}

// Outdated counts the services that are.
func (s Status) Outdated() (n int) {
	for _, service := range s.Services {
		if service.Outdated {
			n++
		}
	}
	return n
}

// Skipped returns what the sources have skipped under an ID or a name.
func (s Status) Skipped(idOrName string) (found []model.Skipped) {
	for _, source := range s.Sources {
		for _, skipped := range source.Skipped {
			if slices.ContainsFunc(skipped.Names, func(name string) bool { return strings.EqualFold(name, idOrName) }) {
				found = append(found, skipped)
			}
		}
	}
	return found
}
