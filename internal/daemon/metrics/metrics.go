// Package metrics is what a daemon gives to Prometheus. The configuration bounds the number of
// series. Only the label of a team comes from services, and that has a bound of its own.
package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/status"
)

const prefix = "registrar_"

// Metrics counts events. Its methods are safe for concurrent use.
type Metrics struct {
	registry *prometheus.Registry

	decisions, admissions, writes, drift, syncFailures, scripts, watches *prometheus.CounterVec
	hookTime, syncTime, writeTime                                        *prometheus.HistogramVec

	movesRefused, movesApplied prometheus.Counter
}

// New returns metrics whose gauges are read from current at each scrape.
func New(current func() status.Status) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(gauges{current, &teamGauges{}})
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	seconds := func(name, help string, least time.Duration, labels ...string) *prometheus.HistogramVec {
		buckets := prometheus.ExponentialBuckets(least.Seconds(), 4, 8)
		return promauto.With(registry).NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets}, labels)
	}
	massMoves := counter("mass_moves_total", "Loads of hooks that change the name, address or port of most running services.", "result")
	return &Metrics{
		registry:     registry,
		decisions:    counter("decisions_total", "Answers of each hook.", "hook", "phase", "verdict"),
		admissions:   counter("admissions_total", "Verdicts of the whole chain.", "source", "verdict"),
		writes:       counter("writes_total", "Writes of the engine, each for one service.", "provider", "op", "result"),
		drift:        counter("drift_repaired_total", "Writes that undid an outside edit.", "provider"),
		syncFailures: counter("sync_failures_total", "Full reads of a provider that failed.", "provider"),
		scripts:      counter("script_runs_total", "Runs of script checks.", "result"),
		watches:      counter("watch_events_total", "Events of each watch.", "watch", "result"),
		movesRefused: massMoves.WithLabelValues("refused"),
		movesApplied: massMoves.WithLabelValues("applied"),
		hookTime:     seconds("hook_duration_seconds", "Time of one call to a hook.", 100*time.Microsecond, "hook", "phase"),
		syncTime:     seconds("sync_duration_seconds", "Time of one full read of a provider.", time.Millisecond, "provider"),
		writeTime:    seconds("write_duration_seconds", "Time of one service's write.", time.Millisecond, "provider"),
	}
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}

// Observer returns what an engine or a gateway must be given.
func (m *Metrics) Observer() model.Observer {
	return model.Observer{
		Decision: func(source model.SourceInfo, d model.Decision) {
			m.admissions.WithLabelValues(source.Name, string(d.Verdict)).Inc()
		},
		Write: m.wrote,
		Sync:  m.synced,
	}
}

func (m *Metrics) wrote(action model.Action, took time.Duration) {
	result := "ok"
	if action.Error != "" {
		result = "error"
	} else if action.Drift {
		m.drift.WithLabelValues(action.Provider).Inc()
	}
	m.writes.WithLabelValues(action.Provider, string(action.Op), result).Inc()
	m.writeTime.WithLabelValues(action.Provider).Observe(took.Seconds())
}

func (m *Metrics) synced(p model.ProviderStatus, took time.Duration) {
	m.syncTime.WithLabelValues(p.Name).Observe(took.Seconds())
	m.drift.WithLabelValues(p.Name) // a counter must be seen at zero for its first step to count
	if failures := m.syncFailures.WithLabelValues(p.Name); p.Err != nil {
		failures.Inc()
	}
}

// HookCalled counts one call to a hook.
func (m *Metrics) HookCalled(step hooks.Step) {
	m.decisions.WithLabelValues(step.Hook, string(step.Phase), verdictOf(step)).Inc()
	m.hookTime.WithLabelValues(step.Hook, string(step.Phase)).Observe(step.Took.Seconds())
}

func verdictOf(step hooks.Step) string {
	v := step.Validation
	switch {
	case step.Err != nil:
		return "error"
	case len(v.Deny) > 0 && step.Mode.Enforces():
		return "deny"
	case len(v.RejectChecks) > 0 && step.Mode.Enforces():
		return "reject_check"
	case len(v.Deny)+len(v.RejectChecks)+len(v.Warn) > 0, len(step.Changes) > 0 && step.Mode == hooks.DryRun:
		return "warn"
	case len(step.Changes) > 0:
		return "change"
	}
	return "allow"
}

// CountLost serves the number of entries that a log has lost, as LOG_lost_total.
func (m *Metrics) CountLost(log, help string, lost func() int64) {
	opts := prometheus.CounterOpts{Name: prefix + log + "_lost_total", Help: help}
	promauto.With(m.registry).NewCounterFunc(opts, func() float64 { return float64(lost()) })
}

// MassMove counts one load of hooks that move most services.
func (m *Metrics) MassMove(refused bool) {
	if refused {
		m.movesRefused.Inc()
	} else {
		m.movesApplied.Inc()
	}
}

// ScriptRan counts one run of a script check.
func (m *Metrics) ScriptRan(result model.Health) { m.scripts.WithLabelValues(string(result)).Inc() }

// WatchEvents counts the events of a watch that ended in one way. Zero makes the series appear.
func (m *Metrics) WatchEvents(watch, result string, n int) {
	m.watches.WithLabelValues(watch, result).Add(float64(n))
}
