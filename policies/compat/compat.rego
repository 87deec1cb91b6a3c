# Keeps features away from agents that cannot honour them. Before 1.7.0 an agent
# ignores fields that it does not know, which silently changes what a check means.
package registrar.compat

defaults := {}

# The first Consul version with each field.
check_fields := {
	"deregister_critical_service_after": "0.7.0",
	"tls_skip_verify": "0.7.2",
	"header": "0.8.5",
	"method": "0.8.5",
	"args": "1.0.0",
	"grpc": "1.0.5",
	"grpc_use_tls": "1.0.5",
	"alias_node": "1.2.2",
	"alias_service": "1.2.2",
	"body": "1.7.0",
	"failures_before_critical": "1.7.0",
	"success_before_passing": "1.7.0",
	"h2ping": "1.10.0",
	"tls_server_name": "1.10.0",
	"failures_before_warning": "1.11.0",
	"h2ping_use_tls": "1.11.0",
	"disable_redirects": "1.11.5",
	"udp": "1.13.0",
	"os_service": "1.14.0",
	"tcp_use_tls": "1.16.2",
}

service_fields := {
	"enable_tag_override": "0.6.4",
	"meta": "1.0.7",
	"connect": "1.2.0",
	"kind": "1.2.0",
	"weights": "1.2.3",
	"proxy": "1.3.0",
	"tagged_addresses": "1.6.0",
	"namespace": "1.7.0",
	"socket_path": "1.10.2",
	"partition": "1.11.0",
	"locality": "1.16.0",
	"ports": "1.22.0",
	"ai": "1.22.0", # a lower bound: its first release is not established
}

nested_fields := {
	"connect": {"sidecar_service": "1.3.0"},
	"proxy": {"mode": "1.10.0", "transparent_proxy": "1.10.0", "local_service_socket_path": "1.10.2"},
}

# An agent stores any kind, including those that it does not implement.
kinds := {
	"mesh-gateway": "1.6.0",
	"ingress-gateway": "1.8.0",
	"terminating-gateway": "1.8.0",
	"api-gateway": "1.15.0",
}

# Earlier release lines that got a field in a patch release.
backports := {"disable_redirects": ["1.9.17", "1.10.10"]}

# Nothing is refused while the agent's version is unknown.
reject_checks contains {"id": c.id, "reason": needs(field, since)} if {
	input.consul.version
	not agentless
	some c in input.service.checks
	some field, since in object.filter(check_fields, c)
	lacks(field, since)
	not run_by_registrar(field, c)
}

# consul-esm reads a check from the catalog. Without the check, nothing would take a dead endpoint out.
deny contains $"check {c.id}: {needs(field, since)}" if {
	input.consul.version
	agentless
	input.source.attributes.checks == "esm"
	some c in input.service.checks
	some field, since in object.filter(check_fields, c)
	lacks(field, since)
}

deny contains needs(field, since) if {
	input.consul.version
	some field, since in object.filter(service_fields, input.service)
	not input.service[field] in {"", {}}
	lacks(field, since)
}

deny contains needs($"{block}.{field}", since) if {
	input.consul.version
	some block, fields in object.filter(nested_fields, input.service)
	some field, _ in input.service[block]
	since := fields[field]
	lacks(field, since)
}

deny contains needs($"kind {input.service.kind}", since) if {
	input.consul.version
	since := kinds[input.service.kind]
	lacks("kind", since)
}

lacks(field, since) if {
	semver.compare(input.consul.version, since) < 0
	not backported(field)
}

backported(field) if {
	some patch in backports[field]
	line(patch) == line(input.consul.version)
	semver.compare(input.consul.version, patch) >= 0
}

line(version) := array.slice(split(version, "."), 0, 2)

# No agent runs the checks of these services.
agentless if {
	input.source.attributes.catalog_node
	input.source.kind != "gateway"
}

# These sources hand their scripts to the agent as TTL checks.
run_by_registrar("args", c) if {
	c.type == "script"
	input.source.kind in {"workload", "docker"}
}

needs(feature, since) := $"{feature} needs Consul {since} or later, and the agent is {input.consul.version}; remove it or upgrade Consul"
