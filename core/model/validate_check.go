package model

import (
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

func (f faults) check(c Check) {
	f.tolerableIf(c.ID != "").id(c.ID)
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
		f.tolerableIf(c.OutputMaxSize >= 0).add("output_max_size and the success and failure thresholds cannot be negative")
	}
	if c.FailuresBeforeWarning > max(c.FailuresBeforeCritical, 0) {
		f.add("failures_before_warning cannot be above failures_before_critical")
	}

	switch types := c.impliedTypes(); {
	case len(types) == 0:
		// With an interval, it may be a type that only a later agent knows. Any other agent refuses it.
		f.tolerableIf(c.Interval != "").add("one of http, tcp, udp, grpc, h2ping, ttl, args, alias_service, alias_node or os_service is required")
	case len(types) > 1:
		f.tolerableIf(runsAsFirst(c, types)).add("it is both a %s and a %s check; make it two checks", types[0], types[1])
	case c.Type != types[0]:
		f.add("type is %q, but its fields make it a %s check", c.Type, types[0])
	default:
		f.schedule(c)
		f.target(c)
	}
}

// runsAsFirst reports whether an agent accepts a check of several types and runs the first, which is
// the one that hooks judge. It prefers any probe to a command, and takes a TTL of zero for none.
func runsAsFirst(c Check, types []CheckType) bool {
	interval, _ := time.ParseDuration(c.Interval)
	ttl, _ := time.ParseDuration(c.TTL)
	isCommand := types[0] == CheckDocker || types[0] == CheckScript
	return interval > 0 && ttl == 0 && types[0] != CheckTTL && (!isCommand || types[1] == CheckTTL)
}

func (f faults) schedule(c Check) {
	interval, valid := f.duration("interval", c.Interval)
	switch {
	case !valid:
	case c.Type != CheckTTL && c.Type != CheckAlias && interval == 0:
		f.add(`a %s check needs an interval, such as "10s"`, c.Type)
	case (c.Type == CheckTTL || c.Type == CheckAlias) && interval != 0:
		f.tolerableIf(c.Type == CheckAlias).add("a %s check cannot have an interval", c.Type)
	}
	if ttl, valid := f.duration("ttl", c.TTL); valid && c.Type == CheckTTL && ttl == 0 {
		f.add("ttl must be above zero")
	}
}

// duration returns a negative duration as zero, which is what an agent makes of it.
func (f faults) duration(field, text string) (d time.Duration, valid bool) {
	if text == "" {
		return 0, true
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		f.tolerableIf(err == nil).add(`%s %q is not a duration such as "10s"`, field, text)
		return 0, err == nil
	}
	return d, true
}

func (f faults) target(c Check) {
	switch c.Type {
	case CheckHTTP:
		u, err := url.Parse(c.HTTP)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
			f.tolerable().add("http must be a URL that starts with http:// or https://")
		} else if u.Port() != "" {
			f.tolerable().hostPort("http", u.Host)
		}
	case CheckTCP, CheckUDP, CheckH2Ping:
		f.tolerable().hostPort(string(c.Type), c.TCP+c.UDP+c.H2PING)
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
		f.add("%s %q must be host:port, with an IPv6 host in brackets", field, redact.Target(target))
	} else if n, err := strconv.Atoi(port); err == nil { // otherwise a service name, such as "ssh"
		f.port(field+" port", n)
	} else if mistypedPort.MatchString(port) {
		f.add("%s %q has a port that is neither a number nor a name", field, redact.Target(target))
	}
}

var mistypedPort = regexp.MustCompile(`^[0-9]{2}|\s`)
