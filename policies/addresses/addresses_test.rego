package registrar.addresses_test

import data.registrar.addresses

given(service, params) := {
	"service": object.union({"id": "web", "name": "web", "kind": "", "address": "", "port": 0, "tags": [], "meta": {}, "checks": []}, service),
	"params": object.union(addresses.defaults, params),
}

nat := {"rewrite": {
	"10.0.0.0/8": "198.51.100.1",
	"10.1.0.0/24": "203.0.113.0/24",
	"10.1.0.9": "edge.example",
	"fd00::/64": "2001:db8::/64",
	"db.internal": "192.0.2.4",
}}

test_most_specific_rewrite_wins[from] if {
	some from, to in {
		"10.9.9.9": "198.51.100.1",
		"10.1.0.5": "203.0.113.5",
		"10.1.0.9": "edge.example",
		"fd00::1:2": "2001:db8::1:2",
		"DB.internal": "192.0.2.4",
	}
	addresses.set.address == to with input as given({"address": from}, nat)
}

test_others_stay[address] if {
	some address in ["", "192.168.0.1", "web.example", "fe80::1"]
	not addresses.set.address with input as given({"address": address}, nat)
}

test_checks_move_only_when_asked if {
	service := {"address": "fd00::5", "checks": [
		{"id": "a", "type": "http", "http": "http://[fd00::5]:80/health"},
		{"id": "b", "type": "tcp", "tcp": "10.0.0.1:5432"},
		{"id": "c", "type": "ttl", "ttl": "10s"},
	]}
	addresses.set.checks == {} with input as given(service, nat)
	addresses.set.checks == {"a": {"http": "http://[2001:db8::5]:80/health"}} with input as given(service, object.union(nat, {"move_checks": true}))
}

test_loopback if {
	count(addresses.deny) == 1 with input as given({"address": "127.0.0.1"}, {})
	addresses.deny == set() with input as given({"address": "::1"}, {"allow_loopback": true, "allowed_cidrs": ["10.0.0.0/8"]})
}

limited := {"allowed_cidrs": ["10.0.0.0/8", "fd00::/8"], "allowed_hosts": ["*.example"]}

test_allowed[address] if {
	some address in ["", "10.2.3.4", "fd00::1", "Web.example"]
	addresses.deny == set() with input as given({"address": address}, limited)
}

test_not_allowed[address] if {
	some address in ["192.168.0.1", "2001:db8::1", "web.other"]
	addresses.deny == {$"address {address} is not allowed; use one in 10.0.0.0/8, fd00::/8, *.example"} with input as given({"address": address}, limited)
}

test_tagged_addresses_count if {
	some message in addresses.deny with input as given({"tagged_addresses": {"wan": {"address": "192.0.2.1", "port": 1}}}, limited)
	startswith(message, "tagged address wan 192.0.2.1")
}

on_node(address, attributes, service) := object.union(given(service, limited), {
	"node": {"address": address},
	"source": {"kind": "gateway", "attributes": attributes},
})

test_a_catalog_write_answers_for_its_node[address] if {
	some address, message in {
		"192.0.2.1": "node address 192.0.2.1 is not allowed; use one in 10.0.0.0/8, fd00::/8, *.example",
		"127.0.0.1": "node address 127.0.0.1 is loopback, which other hosts cannot reach; use a routable address",
	}
	addresses.deny == {message} with input as on_node(address, {"catalog_node": "n"}, {})
}

test_a_node_answers_for_the_addresses_that_dns_prefers if {
	tagged := {"lan_ipv4": "192.0.2.1", "lan_ipv6": "fd00::1", "wan": "203.0.113.1"}
	request := object.union(on_node("10.0.0.1", {"catalog_node": "n"}, {}), {"node": {"tagged_addresses": tagged}})
	addresses.deny == {"node address lan_ipv4 192.0.2.1 is not allowed; use one in 10.0.0.0/8, fd00::/8, *.example"} with input as request
}

test_the_node_does_not_count[name] if {
	some name, request in {
		"allowed": on_node("10.0.0.1", {"catalog_node": "n"}, {}),
		"unknown": on_node("", {"catalog_node": "n"}, {}),
		"own address": on_node("192.0.2.1", {"catalog_node": "n"}, {"address": "10.0.0.1"}),
		"agent": on_node("127.0.0.1", {}, {}),
	}
	addresses.deny == set() with input as request
}

test_bad_params[name] if {
	some name, params in {
		"cidr": {"allowed_cidrs": ["10.0.0.0"]},
		"rewrite": {"rewrite": {"10.0.0.0/99": "192.0.2.1"}},
		"size": {"rewrite": {"10.0.0.0/8": "192.0.2.0/24"}},
		"family": {"rewrite": {"10.0.0.0/24": "fd00::/24"}},
	}
	count(addresses.registrar_param_errors) == 1 with input as given({}, params)
}

test_good_params if {
	addresses.registrar_param_errors == set() with input as given({}, object.union(nat, limited))
}

test_lists_hold_strings if {
	addresses.registrar_param_errors == {"rewrite must hold only strings"} with input as given({}, {"rewrite": {"a": 1}})
}
