package metrics

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/status"
)

// otherSource stands for the sources that only marks in Consul name, of which there may be any number.
const otherSource = "(other)"

// gauges reads the status at each scrape, so that they cannot disagree with it.
type gauges struct {
	current func() status.Status
	teams   *teamGauges
}

type gaugeFunc func(name, help string, value float64, labels prometheus.Labels)

// Describe sends nothing, which leaves the collector unchecked until a scrape.
func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, nil, labels), prometheus.GaugeValue, value)
	}
	s := g.current()
	for source, states := range countServices(s) {
		for _, state := range status.States {
			gauge("services", "Services by source and state.", states[state], prometheus.Labels{"source": source, "state": string(state)})
		}
	}
	gauge("services_outdated", "Services of the gateway that the hooks would now treat differently.", float64(s.Outdated()), nil)
	for probe, results := range countProbeResults(s) {
		for result, n := range results {
			gauge("probe_results", "Probed services by the probe and its last result.", n, prometheus.Labels{"probe": probe, "result": result})
		}
	}
	for _, source := range s.Sources {
		gauge("source_up", "1 if a source has been read in full, without errors.", oneIf(source.Health == status.SourceOK), prometheus.Labels{"source": source.Name})
	}
	for _, p := range s.Providers {
		labels := prometheus.Labels{"provider": p.Name}
		gauge("last_sync_success_timestamp_seconds", "When a provider was last read in full, or 0.", unix(p.Synced), labels)
		gauge("store_failing", "1 if the last write of the built-in catalog to its disk failed.", oneIf(p.StoreError != ""), labels)
		gauge("catalog_unreadable", "1 if the agent answers and its catalog does not.", oneIf(p.CatalogError != ""), labels)
	}
	for _, e := range s.Elections {
		labels := prometheus.Labels{"owner": s.Owner, "source": e.Source}
		gauge("election_leading", "1 if this process leads a source of services without an agent.", oneIf(e.Leading), labels)
		gauge("election_failing", "1 if it cannot take part in the election, or as the leader has a problem.", oneIf(e.Error != ""), labels)
	}
	for _, b := range s.Bundles {
		gauge("bundle_up", "1 if a bundle's server answers, and its newest bundle is in force.", oneIf(b.Error == ""), prometheus.Labels{"bundle": b.Name})
		gauge("bundle_last_answer_timestamp_seconds", "When a bundle's server last answered, or 0, with the revision in force.", unix(b.Answered),
			prometheus.Labels{"bundle": b.Name, "revision": b.Revision})
	}
	fleetGauges(s.Fleet, gauge)
	g.teams.collect(lastAudit(s.Fleet), gauge)
	gauge("hook_warnings", "Warnings about the configuration and the policies in force.", float64(len(s.HookWarnings)), nil)
	refused := slices.DeleteFunc(s.Credentials, func(c status.Credential) bool { return c.Error == "" })
	gauge("credentials_refused", "Tokens and certificates whose new files are not in force.", float64(len(refused)), nil)
	gauge("last_reload_successful", "0 if the last reload failed.", oneIf(s.Reload.Error == ""), nil)
	gauge("last_reload_success_timestamp_seconds", "When the settings in force were loaded.", unix(s.Reload.LastGood), nil)
	gauge("last_good_hooks_in_force", "1 while kept hooks stand in for those that did not load or were refused at the start.", oneIf(s.OnLastGoodHooks()), nil)
	gauge("restart_needed", "1 if a changed setting waits for a restart.", oneIf(len(s.Reload.NeedsRestart) > 0), nil)
	gauge("ready", "1 if /readyz succeeds.", oneIf(len(s.Unready) == 0), nil)
	gauge("build_info", "Always 1.", 1, prometheus.Labels{"version": s.Version})
}

func countServices(s status.Status) map[string]map[model.State]float64 {
	counts := map[string]map[model.State]float64{}
	for _, source := range s.Sources {
		counts[source.Name] = map[model.State]float64{}
	}
	for _, service := range s.Services {
		source := service.Source
		if counts[source] == nil {
			source = otherSource
		}
		if counts[source] == nil {
			counts[source] = map[model.State]float64{}
		}
		counts[source][service.State]++
	}
	return counts
}

func countProbeResults(s status.Status) map[string]map[string]float64 {
	counts := map[string]map[string]float64{}
	for _, service := range s.Services {
		for _, probe := range service.Probes {
			if counts[probe.Name] == nil {
				counts[probe.Name] = map[string]float64{"answer": 0, "error": 0, "none": 0}
			}
			switch results := counts[probe.Name]; {
			case probe.Error != "":
				results["error"]++
			case probe.Code != nil:
				results["answer"]++
			default:
				results["none"]++
			}
		}
	}
	return counts
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func unix(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return float64(t.UnixMilli()) / 1000
}
