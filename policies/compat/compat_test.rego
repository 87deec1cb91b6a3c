package registrar.compat_test

import data.registrar.compat

on(version, service) := {
	"service": object.union({"kind": "", "meta": {}, "checks": []}, service),
	"source": {"kind": "file"},
	"consul": {"version": version},
}

with_check(field) := {"checks": [{"id": "c", "type": "http", field: true}]}

test_declares_no_parameters if compat.defaults == {}

test_tls_skip_verify if {
	reason := "tls_skip_verify needs Consul 0.7.2 or later, and the agent is 0.7.1; remove it or upgrade Consul"
	compat.reject_checks == {{"id": "c", "reason": reason}} with input as on("0.7.1", with_check("tls_skip_verify"))
	compat.deny == set() with input as on("0.7.1", with_check("tls_skip_verify"))
}

test_check_fields[field] if {
	some field, since in compat.check_fields
	count(compat.reject_checks) == 1 with input as on("0.6.0", with_check(field))
	count(compat.reject_checks) == 0 with input as on(since, with_check(field))
}

test_service_fields[field] if {
	some field, since in compat.service_fields
	count(compat.deny) == 1 with input as on("0.6.0", {field: "x"})
	count(compat.deny) == 0 with input as on(since, {field: "x"})
}

test_empty_meta_and_kind_are_no_features if {
	compat.deny == set() with input as on("0.6.0", {})
}

test_nested_fields_and_kinds if {
	count(compat.deny) == 1 with input as on("1.2.4", {"connect": {"sidecar_service": {}}})
	count(compat.deny) == 1 with input as on("1.7.3", {"proxy": {"mode": "transparent"}})
	count(compat.deny) == 1 with input as on("1.7.3", {"kind": "ingress-gateway"})
}

test_backports[version] if {
	some version, rejected in {"1.9.16": 1, "1.9.17": 0, "1.10.9": 1, "1.10.10": 0, "1.11.4": 1, "1.11.5": 0, "2.0.0": 0}
	count(compat.reject_checks) == rejected with input as on(version, with_check("disable_redirects"))
}

test_unknown_version_refuses_nothing if {
	compat.reject_checks == set() with input as {"service": with_check("udp"), "consul": {}}
}

test_scripts_that_registrar_runs if {
	request := on("0.9.0", {"checks": [{"id": "c", "type": "script", "args": ["true"]}]})
	count(compat.reject_checks) == 1 with input as request
	count(compat.reject_checks) == 0 with input as object.union(request, {"source": {"kind": "workload"}})
}

without_an_agent(kind, attributes) := object.union(
	on("1.7.3", with_check("tls_server_name")),
	{"source": {"kind": kind, "attributes": object.union({"catalog_node": "db"}, attributes)}},
)

test_registrar_runs_any_field_of_a_check if {
	compat.reject_checks == set() with input as without_an_agent("file", {})
	compat.deny == set() with input as without_an_agent("file", {})
	count(compat.reject_checks) == 1 with input as without_an_agent("gateway", {})
}

test_a_check_for_esm_is_never_dropped if {
	compat.reject_checks == set() with input as without_an_agent("file", {"checks": "esm"})
	count(compat.deny) == 1 with input as without_an_agent("file", {"checks": "esm"})
}
