package docker

import (
	"cmp"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/core/workload"
)

// healthTTL never runs out: the status is written when it changes, and healthy
// containers must not leave rotation because registrar is down.
const healthTTL = "87600h"

func healthCheckID(serviceID string) string { return "docker:" + serviceID }

func (s *Source) addChecks(entry *model.Entry, r *record, set *settings) (warnings []string) {
	service := &entry.Service
	if check, executor, ok := s.labelledCheck(r, *service, set); ok {
		service.Checks, entry.Executor = []model.Check{check}, executor
	}
	if policy := restartPolicy(set); policy.Limit > 0 {
		switch {
		case len(service.Checks) == 0:
			set.fail("check_restart_limit", "used with a SERVICE_CHECK_* check")
		case !s.opts.AllowRestart:
			warnings = append(warnings, "SERVICE_CHECK_RESTART_LIMIT has no effect, because the source does not set allow_restart")
		default:
			entry.RestartOn = map[string]model.RestartPolicy{service.Checks[0].ID: policy}
			entry.Restarter = running{s, r.ID, r.State.StartedAt}
		}
	}
	if health := r.State.Health; health != nil {
		id, status := healthCheckID(service.ID), model.Critical
		if health.Status == container.Healthy {
			status = model.Passing
		}
		service.Checks = append(service.Checks, model.Check{ID: id, Name: "Docker health check", TTL: healthTTL})
		entry.Health = map[string]model.Health{id: status}
	}
	return warnings
}

// labelledCheck takes the first kind that is asked for, in registrator's order,
// and gives it the ID that Consul gave registrator's.
func (s *Source) labelledCheck(r *record, service model.Service, set *settings) (c model.Check, executor model.Executor, ok bool) {
	v := set.values
	host, port := cmp.Or(service.Address, "127.0.0.1"), strconv.Itoa(service.Port)
	target := net.JoinHostPort(host, port)
	c = model.Check{
		ID: "service:" + service.ID, Interval: cmp.Or(v["check_interval"], "10s"), Timeout: v["check_timeout"],
		Status: model.Health(v["check_initial_status"]), DeregisterCriticalServiceAfter: v["check_deregister_after"],
		OutputMaxSize: set.number("check_output_max_size", 0),
	}
	// A path without its slash could otherwise continue the host, as in "@elsewhere".
	url := func(scheme, path string) string { return scheme + "://" + target + "/" + strings.TrimPrefix(path, "/") }
	switch {
	case v["check_http"] != "":
		c.HTTP, c.Method = url("http", v["check_http"]), v["check_http_method"]
	case v["check_https"] != "":
		c.HTTP, c.Method, c.TLSSkipVerify = url("https", v["check_https"]), v["check_https_method"], set.enabled("check_tls_skip_verify")
	case v["check_cmd"] != "":
		c.Args, executor = []string{"/bin/sh", "-c", v["check_cmd"]}, running{s, r.ID, r.State.StartedAt}
	case v["check_script"] != "":
		if !s.opts.AllowHostScripts {
			set.errs = append(set.errs, errors.New("SERVICE_CHECK_SCRIPT would run on the host, and the source does not set allow_host_scripts; SERVICE_CHECK_CMD runs in the container"))
		}
		command := strings.NewReplacer("$SERVICE_IP", host, "$SERVICE_PORT", port).Replace(v["check_script"])
		c.Args, executor = []string{"/bin/sh", "-c", command}, workload.HostExecutor{}
	case v["check_ttl"] != "":
		c.TTL, c.Interval, c.Timeout = v["check_ttl"], "", ""
	case v["check_tcp"] != "":
		c.TCP = target
	case v["check_grpc"] != "":
		c.GRPC, c.GRPCUseTLS = target, v["check_grpc_use_tls"] != ""
		c.TLSSkipVerify = c.GRPCUseTLS && set.enabled("check_tls_skip_verify")
	default:
		return c, nil, false
	}
	return c, executor, true
}

// enabled takes any value for true as registrator does, except one that plainly says no.
func (s *settings) enabled(key string) bool {
	value, err := strconv.ParseBool(cmp.Or(s.values[key], "false"))
	return value || err != nil
}

func restartPolicy(set *settings) model.RestartPolicy {
	grace, err := time.ParseDuration(cmp.Or(set.values["check_restart_grace"], "0s"))
	if err != nil || grace < 0 {
		set.fail("check_restart_grace", `a duration such as "30s"`)
	}
	return model.RestartPolicy{Limit: set.number("check_restart_limit", 0), Grace: grace, IgnoreWarnings: set.flag("check_restart_ignore_warnings")}
}
