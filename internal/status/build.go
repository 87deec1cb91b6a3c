package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
)

// Gateway is what a status shows of one.
type Gateway interface {
	Statuses() []model.Status
	// Registered returns what Consul was last given under an ID, or nil.
	Registered(model.ScopedID) *model.Service
	IsRecovered(model.ScopedID) bool
}

// Process is where the services of a status come from.
type Process struct {
	Engine *core.Engine
	Resync time.Duration
	// Gateway is nil without one. GatewayProvider is where its services go.
	Gateway         Gateway
	GatewayProvider string
}

// Describe sets the services, the sources and the providers, from a report of the process's engine.
func (s *Status) Describe(report model.Report, p Process) {
	if p.Gateway != nil {
		report.Services = append(report.Services, p.Gateway.Statuses()...)
		info := model.SourceInfo{Kind: model.GatewaySource, Name: model.GatewaySource}
		report.Sources = append(report.Sources, model.SourceStatus{SourceInfo: info, Reported: s.Started, Complete: true})
	}
	sources, providers := map[string]Source{}, map[string]Provider{}
	for _, source := range report.Sources {
		sources[source.Name] = NewSource(source)
	}
	for _, provider := range report.Providers {
		providers[provider.Name] = NewProvider(provider, p.Resync)
		s.Providers = append(s.Providers, providers[provider.Name])
	}
	s.Services = make([]Service, 0, len(report.Services))
	counts := map[string]int{}
	for _, service := range report.Services {
		id, around := service.ScopedID(), Surroundings{Source: sources[service.Source]}
		isOfGateway := service.Source == model.GatewaySource && p.Gateway != nil
		if isOfGateway { // the engine learns of its writes only at the next resync
			service.Provider, around.Written = p.GatewayProvider, p.Gateway.Registered(id)
		}
		observed, _ := p.Engine.ObservedIn(id)
		around.Sidecar, _ = p.Engine.ObservedIn(id.With(model.SidecarID(id.ID)))
		around.Provider = providers[cmp.Or(observed.Provider, service.Provider)]
		if owner, source := observed.Service.Owner(); observed.Provider != "" && (owner != s.Owner || source != service.Source) {
			around.Holder, observed = holderOf(observed), model.Observation{}
		}
		described := NewService(service, observed).In(around)
		described.Recovered = isOfGateway && p.Gateway.IsRecovered(id)
		s.Services = append(s.Services, described)
		counts[service.Source]++
	}
	SortServices(s.Services)
	for _, source := range report.Sources {
		described := sources[source.Name]
		described.Services = counts[source.Name]
		s.Sources = append(s.Sources, described)
	}
}

// NoteReload takes an attempt to load the configuration. One that failed leaves what is said of the last good one.
func (s *Status) NoteReload(attempt Reload) {
	attempt.LastGood = attempt.Time
	if attempt.Error != "" {
		attempt.LastGood, attempt.NeedsRestart = s.Reload.LastGood, s.Reload.NeedsRestart
	}
	if s.OnLastGoodHooks() {
		attempt.LastGood = s.LastGoodHooks.Kept
	}
	s.Reload = attempt
}

// HasBeenRead reports whether a source has been read in full, or has declared anything.
func HasBeenRead(report model.Report, source string) bool {
	return slices.ContainsFunc(report.Sources, func(s model.SourceStatus) bool { return s.Name == source && s.Complete }) ||
		slices.ContainsFunc(report.Services, func(s model.Status) bool { return s.Source == source && s.Entry != nil })
}

// Unready lists what readiness waits for. One service's trouble is never a reason, and
// a pending write is one only in the first sync, unless another process leads its source,
// or this one leads and cannot write: it may wait for processes that a deployment replaces only once it is ready.
func Unready(report model.Report, elections []Election, isFirstSync bool) []string {
	reasons := []string{}
	for _, source := range report.Sources {
		if !HasBeenRead(report, source.Name) {
			reasons = append(reasons, "source "+source.Name+" has not been read")
		}
	}
	for _, p := range report.Providers {
		if p.Err != nil || p.Listed.IsZero() {
			reasons = append(reasons, "provider "+p.Name+" is not synced")
		}
	}
	isAwaited := func(s model.Status) bool {
		isOthers := func(e Election) bool { return e.Source == s.Source && e.Leader != "" && (!e.Leading || e.Error != "") }
		standsBy := s.Node != "" && s.Decision != nil && slices.ContainsFunc(elections, isOthers)
		return s.State == model.StatePending && !standsBy
	}
	if len(reasons) == 0 && isFirstSync && slices.ContainsFunc(report.Services, isAwaited) {
		return append(reasons, "the first sync is under way")
	}
	return reasons
}
