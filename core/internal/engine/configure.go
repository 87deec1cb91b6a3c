package engine

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/precedent/memory"
	"github.com/policy-registrar/registrar/internal/probe"
)

// Options are core.Options with their defaults filled in, and registries for providers.
type Options struct {
	Owner                   string
	Sources                 []model.Source
	Registries              map[string]Registry
	Admitter                model.Admitter
	Claims                  *claims.Table
	Memory                  *memory.Memory
	Precedents              []model.PrecedentFinder
	Resync, ShutdownTimeout time.Duration
	Adopt, KeepWithdrawn    bool
	PruneSources            []string
	LegacyIDPrefixes        []string
	Logger                  hclog.Logger
	Observers               []model.Observer
	BeforeWrites            func([]model.Submission) error
	Prober                  probe.Prober
	SkipProbes              bool

	// sources describe Sources and then PruneSources.
	sources []model.SourceInfo
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}$`)

// check returns the sources that o names, those to prune last.
func (o Options) check() (sources []model.SourceInfo, _ error) {
	switch {
	case !namePattern.MatchString(o.Owner):
		return nil, fmt.Errorf("owner %q must be up to 128 letters, digits and _.:-", o.Owner)
	case len(o.Registries) == 0:
		return nil, errors.New("an engine needs a provider")
	case o.Resync < 0:
		return nil, fmt.Errorf("resync %s is negative", o.Resync)
	case slices.Contains(o.LegacyIDPrefixes, ""):
		return nil, errors.New("an empty legacy ID prefix would match every service")
	}
	for _, source := range o.Sources {
		if err := checkSourceName(source.Info().Name, sources); err != nil {
			return nil, err
		}
		sources = append(sources, source.Info())
	}
	for _, name := range o.PruneSources {
		if err := checkSourceName(name, sources); err != nil {
			return nil, fmt.Errorf("cannot prune: %w", err)
		}
		sources = append(sources, model.SourceInfo{Name: name})
	}
	return sources, nil
}

func checkSourceName(name string, others []model.SourceInfo) error {
	switch {
	case !namePattern.MatchString(name):
		return fmt.Errorf("source name %q must be up to 128 letters, digits and _.:-", name)
	case name == model.GatewaySource:
		return fmt.Errorf("source name %q is reserved: its services belong to the gateway's clients", name)
	case slices.ContainsFunc(others, func(other model.SourceInfo) bool { return other.Name == name }):
		return fmt.Errorf("source %q is in use", name)
	}
	return nil
}

// Reconfigure puts new options in force, all or none, and keeps every record.
func (e *Engine) Reconfigure(opts Options) error {
	sources, err := opts.check()
	if err != nil {
		return err
	}
	if opts.Owner != e.setting.Owner { // which never changes, and so needs no lock
		return fmt.Errorf("the owner of an engine cannot change from %q to %q", e.setting.Owner, opts.Owner)
	}
	opts.sources = sources
	e.update(func() {
		previous := e.opts
		e.opts = opts
		e.setting.Adopt, e.setting.LegacyPrefixes = opts.Adopt, opts.LegacyIDPrefixes
		e.setting.Epoch++
		e.replaceRegistries()
		e.replaceSources(previous.sources)
		e.markAll()
		if e.run != nil {
			e.startLoops()
			e.wakeRegistries() // to take in the new period
		}
	})
	return nil
}

// replaceRegistries keeps what is known of a registry that stays. If its adapter is
// another, that knowledge justifies no write until the new one has listed it.
func (e *Engine) replaceRegistries() {
	for name, r := range e.registries {
		next := e.opts.Registries[name]
		if next == r.adapter {
			continue
		}
		if r.stop != nil {
			r.stop()
		}
		r.adapter, r.stop = next, nil
		r.Listed, r.Err, r.CatalogErr = time.Time{}, nil, nil
		for _, record := range e.records {
			if next == nil {
				delete(record.Views, name)
			} else if view := record.Views[name]; view != nil {
				view.Lag = nil
			}
		}
		if next == nil {
			delete(e.registries, name)
		}
	}
	e.setting.Registries = nil
	for _, name := range slices.Sorted(maps.Keys(e.opts.Registries)) {
		if e.registries[name] == nil {
			r := &registry{adapter: e.opts.Registries[name], checks: map[model.Key]*record{}, reserved: map[model.Key]*record{}, wake: make(chan struct{}, 1)}
			r.Name, e.registries[name] = name, r
		}
		e.setting.Registries = append(e.setting.Registries, &e.registries[name].Registry)
	}
}

// replaceSources keeps the declarations of a source that stays until it has reported
// again. Those of a source that goes are dropped, so its services
// become orphans. Sources that Publish added stay as they are.
func (e *Engine) replaceSources(previous []model.SourceInfo) {
	var sources []*plan.Source
	for _, info := range e.opts.sources {
		s := e.setting.Source(info.Name)
		if s == nil {
			s = &plan.Source{}
			delete(e.brakes, info.Name)
		}
		retimeBrake(s, info.MassRemovalDelay)
		s.SourceStatus, s.Keep = model.SourceStatus{SourceInfo: info, BrakedUntil: s.BrakedUntil}, e.opts.KeepWithdrawn
		sources = append(sources, s)
	}
	for _, s := range e.setting.Sources {
		switch {
		case slices.Contains(sources, s):
		case slices.ContainsFunc(previous, func(info model.SourceInfo) bool { return info.Name == s.Name }):
			e.accept(s, model.Snapshot{})
		default:
			sources = append(sources, s)
		}
	}
	e.setting.Sources = sources
	for _, name := range e.opts.PruneSources {
		s := e.setting.Source(name)
		s.Keep = false
		e.accept(s, model.Snapshot{})
	}
}
