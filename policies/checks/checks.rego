# Health checks that exist, run often enough, and probe the service itself.
package registrar.checks

import data.registrar.lib.std

defaults := {
	"require": true,
	"add_default": "",
	"default_path": "/health",
	"default_interval": "10s",
	"default_timeout": "2s",
	"deregister_after": "",
	"min_interval": "",
	"max_interval": "",
	"min_timeout": "",
	"max_timeout": "",
	"forbid_tls_skip_verify": false,
	"forbid_scripts": false,
	"own_address": false,
	"action": "deny",
}

registrar_param_errors contains `add_default must be "tcp", "http" or ""` if {
	not input.params.add_default in {"", "tcp", "http"}
}

registrar_param_errors contains `action must be "deny" or "reject"` if {
	not input.params.action in {"deny", "reject"}
}

registrar_param_errors contains $`{name} must be a duration such as "10s"` if {
	some name, value in input.params
	regex.match(`_(interval|timeout|after)$`, name)
	[value, defaults[name]] != ["", ""] # only what is off by default may be left empty
	not std.nanoseconds(value)
}

# Consul checks a sidecar by itself unless it is given checks.
unchecked if {
	count(input.service.checks) == 0
	not is_sidecar
}

is_sidecar if {
	input.service.kind == "connect-proxy"
	input.service.id == $"{input.service.proxy.destination_service_id}-sidecar-proxy"
}

default host := "127.0.0.1"

# An agent probes from the service's own node, but a check in the catalog is run from elsewhere.
host := input.service.address if {
	input.service.address != ""
} else := std.catalog_node_address

endpoint := $"{std.bracketed(host)}:{input.service.port}"

default_targets := {"tcp": endpoint, "http": $"http://{endpoint}{input.params.default_path}"}

default reaping := {}

reaping := {"deregister_critical_service_after": input.params.deregister_after} if input.params.deregister_after != ""

set.checks[c.id] := reaping if {
	count(reaping) > 0
	some c in input.service.checks
	not c.deregister_critical_service_after
	object.get(c, "notes", "") != "registrar: definition unknown" # which is never rewritten
}

set.checks["default"] := object.union(reaping, {
	input.params.add_default: default_targets[input.params.add_default],
	"interval": input.params.default_interval,
	"timeout": input.params.default_timeout,
}) if {
	input.params.add_default != ""
	unchecked
	input.service.port > 0
}

deny contains "the service has no health check; add one, such as a tcp check on its port" if {
	input.params.require
	unchecked
}

deny contains $`check "{fault.id}": {fault.reason}` if {
	input.params.action == "deny"
	some fault in faults
}

reject_checks contains fault if {
	input.params.action == "reject"
	some fault in faults
}

timing(c) := {"interval": c.interval, "timeout": timeout(c)}

# A check without a timeout, or with one of zero, gets Consul's.
timeout(c) := c.timeout if {
	std.nanoseconds(c.timeout) > 0
} else := object.get({"script": "30s", "docker": "30s"}, c.type, "10s")

faults contains {"id": c.id, "reason": $"{field} is {value}; raise it to at least {bound}"} if {
	some field, bound in {"interval": input.params.min_interval, "timeout": input.params.min_timeout}
	bound != ""
	some c in input.service.checks
	value := timing(c)[field]
	std.nanoseconds(value) < std.nanoseconds(bound)
}

faults contains {"id": c.id, "reason": $"{field} is {value}; lower it to at most {bound}"} if {
	some field, bound in {"interval": input.params.max_interval, "timeout": input.params.max_timeout}
	bound != ""
	some c in input.service.checks
	value := timing(c)[field]
	std.nanoseconds(value) > std.nanoseconds(bound)
}

faults contains {"id": c.id, "reason": "tls_skip_verify is forbidden; remove it, and give the service a certificate that the agent trusts"} if {
	input.params.forbid_tls_skip_verify
	some c in input.service.checks
	c.tls_skip_verify
}

faults contains {"id": c.id, "reason": "checks that run commands are forbidden; use an http, tcp or ttl check"} if {
	input.params.forbid_scripts
	some c in input.service.checks
	c.type in {"script", "docker"}
}

faults contains {"id": c.id, "reason": $"it probes {target}, not the service; point it at {host}"} if {
	input.params.own_address
	some c in input.service.checks
	target := std.target_host(c)
	not own(target)
}

own(target) if std.same_host(target, host)

own(target) if {
	std.is_loopback(host)
	std.is_loopback(target)
}
