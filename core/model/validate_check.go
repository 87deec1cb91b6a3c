package model

import (
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/marks"
)

func (f faults) check(c Check) {
	f.id(c.ID)
	if id := strings.ToLower(c.ID); id == "serfhealth" || id == "_node_maintenance" || strings.HasPrefix(id, "_service_maintenance:") {
		f.add("this id is reserved for Consul")
	}
	if strings.Contains(c.Notes, marks.FingerprintStart) {
		f.add("notes hold %q, which is reserved for registrar's marks", marks.FingerprintStart)
	}
	f.oneOf("status", string(c.Status), string(Passing), string(Warning), string(Critical))
	f.duration("timeout", c.Timeout)
	f.duration("deregister_critical_service_after", c.DeregisterCriticalServiceAfter)
	if min(c.OutputMaxSize, c.SuccessBeforePassing, c.FailuresBeforeWarning, c.FailuresBeforeCritical) < 0 {
		f.add("output_max_size and the success and failure thresholds cannot be negative")
	}
	if c.FailuresBeforeWarning > c.FailuresBeforeCritical {
		f.add("failures_before_warning cannot be above failures_before_critical")
	}

	switch types := c.impliedTypes(); {
	case len(types) == 0:
		f.add("one of http, tcp, udp, grpc, h2ping, ttl, args, alias_service, alias_node or os_service is required")
	case len(types) > 1:
		f.add("it is both a %s and a %s check; make it two checks", types[0], types[1])
	case c.Type != types[0]:
		f.add("type is %q, but its fields make it a %s check", c.Type, types[0])
	default:
		f.schedule(c)
		f.target(c)
	}
}

func (f faults) schedule(c Check) {
	interval, valid := f.duration("interval", c.Interval)
	switch {
	case !valid:
	case c.Type != CheckTTL && c.Type != CheckAlias && interval == 0:
		f.add(`a %s check needs an interval, such as "10s"`, c.Type)
	case (c.Type == CheckTTL || c.Type == CheckAlias) && interval != 0:
		f.add("a %s check cannot have an interval", c.Type)
	}
	if ttl, valid := f.duration("ttl", c.TTL); valid && c.Type == CheckTTL && ttl == 0 {
		f.add("ttl must be above zero")
	}
}

func (f faults) duration(field, text string) (d time.Duration, valid bool) {
	if text == "" {
		return 0, true
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		f.add(`%s %q is not a duration such as "10s"`, field, text)
		return 0, false
	}
	return d, true
}

func (f faults) target(c Check) {
	switch c.Type {
	case CheckHTTP:
		u, err := url.Parse(c.HTTP)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
			f.add("http must be a URL that starts with http:// or https://")
		} else if u.Port() != "" {
			f.hostPort("http", u.Host)
		}
	case CheckTCP, CheckUDP, CheckH2Ping:
		f.hostPort(string(c.Type), c.TCP+c.UDP+c.H2PING)
	case CheckDocker:
		if len(c.Args) == 0 {
			f.add("a docker check needs args")
		}
	case CheckScript:
		if c.Args[0] == "" {
			f.add("args must start with a command")
		}
	}
}

func (f faults) hostPort(field, target string) {
	_, port, err := net.SplitHostPort(target)
	if err != nil || port == "" {
		f.add("%s %q must be host:port, with an IPv6 host in brackets", field, target)
	} else if n, err := strconv.Atoi(port); err == nil { // otherwise a service name, such as "ssh"
		f.port(field+" port", n)
	}
}
