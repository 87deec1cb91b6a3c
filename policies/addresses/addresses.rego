# Rewrites addresses for NAT, then keeps them inside the allowed networks.
package registrar.addresses

import data.registrar.lib.std

defaults := {
	"allowed_cidrs": [],
	"allowed_hosts": [],
	"allow_loopback": false,
	"rewrite": {},
	"move_checks": false,
}

registrar_param_errors contains message if {
	some message in std.not_strings(input.params, ["allowed_cidrs", "allowed_hosts", "rewrite"])
}

registrar_param_errors contains $"allowed_cidrs: {cidr} is not a CIDR such as 10.0.0.0/8" if {
	some cidr in input.params.allowed_cidrs
	not net.cidr_is_valid(cidr)
}

registrar_param_errors contains $"rewrite: {side} is not a CIDR such as 10.0.0.0/8" if {
	some from, to in input.params.rewrite
	some side in [from, to]
	is_string(side)
	contains(side, "/")
	not net.cidr_is_valid(side)
}

registrar_param_errors contains $"rewrite: {from} and {to} must be networks of the same family and size" if {
	some from, to in input.params.rewrite
	is_string(to)
	contains(to, "/")
	not same_shape(from, to)
}

same_shape(a, b) if {
	std.prefix_length(a) == std.prefix_length(b)
	contains(a, ":") == contains(b, ":")
}

address := input.service.address

# The most specific entry wins: a host, then the longest prefix.
candidates contains [129, to] if some to in destinations_of_host[lower(address)]

candidates contains [129, to] if some to in destinations_of_ip[json.marshal(std.groups(address))]

candidates contains [std.prefix_length(from), to] if {
	some from in std.networks_with(rewritten_networks, address)
	to := input.params.rewrite[from]
}

destinations_of_host[lower(from)] contains to if some from, to in input.params.rewrite

destinations_of_ip[json.marshal(std.groups(from))] contains to if some from, to in input.params.rewrite

rewritten_networks contains from if {
	some from, _ in input.params.rewrite
	contains(from, "/")
}

destination := max(candidates)[1]

rewritten := std.into_network(address, destination) if {
	contains(destination, "/")
} else := destination

set.address := rewritten if input.params.rewrite != {}

set.checks[c.id][c.type] := std.with_target_host(c, rewritten) if {
	input.params.move_checks
	some c in input.service.checks
	std.same_host(std.target_host(c), address)
}

advertised.address := address if address != ""

# An empty address is the node's. An agent's is set by its operator, but a catalog write can name any.
advertised["node address"] := std.catalog_node_address if address == ""

# DNS prefers these to the node's address.
advertised[$"node address {name}"] := tagged if {
	address == ""
	some name in ["lan_ipv4", "lan_ipv6"]
	tagged := input.node.tagged_addresses[name]
	not tagged in {"", input.node.address}
}

# Tagged addresses are served to clients too.
advertised[$"tagged address {name}"] := tagged.address if {
	some name, tagged in input.service.tagged_addresses
	tagged.address != ""
}

deny contains $"{field} {host} is loopback, which other hosts cannot reach; use a routable address{alternative(field)}" if {
	not input.params.allow_loopback
	some field, host in advertised
	std.is_loopback(host)
}

deny contains $`{field} {host} is not allowed; use one in {concat(", ", places)}` if {
	count(places) > 0
	some field, host in advertised
	not allowed(host)
}

alternative(field) := "" if {
	startswith(field, "node address")
} else := ", or none for the node's"

places := array.concat(input.params.allowed_cidrs, input.params.allowed_hosts)

allowed_networks := {cidr | some cidr in input.params.allowed_cidrs}

allowed(host) if count(std.networks_with(allowed_networks, host)) > 0

allowed(host) if {
	some pattern in input.params.allowed_hosts
	std.matches(lower(pattern), lower(host))
}

allowed(host) if std.is_loopback(host) # allow_loopback decides
