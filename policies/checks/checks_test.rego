package registrar.checks_test

import data.registrar.checks

given(service, params) := {
	"service": object.union({"id": "web", "name": "web", "kind": "", "address": "", "port": 0, "tags": [], "meta": {}, "checks": []}, service),
	"params": object.union(checks.defaults, params),
}

probe(fields) := {"address": "10.0.0.5", "checks": [object.union({"id": "c", "type": "tcp", "tcp": "10.0.0.5:80", "interval": "10s"}, fields)]}

test_requires_one if {
	count(checks.deny) == 1 with input as given({}, {})
	checks.deny == set() with input as given({}, {"require": false})
	checks.deny == set() with input as given(probe({}), {})
}

test_consul_checks_sidecars if {
	sidecar := {"id": "web-sidecar-proxy", "kind": "connect-proxy", "proxy": {"destination_service_id": "web"}}
	checks.deny == set() with input as given(sidecar, {})
}

test_adds_a_default if {
	checks.set.checks["default"].tcp == "127.0.0.1:80" with input as given({"port": 80}, {"add_default": "tcp"})
	checks.set.checks["default"].http == "http://[fd00::5]:80/health" with input as given({"address": "fd00::5", "port": 80}, {"add_default": "http"})
	not checks.set.checks["default"] with input as given({}, {"add_default": "tcp"})
	not checks.set.checks["default"] with input as given(object.union(probe({}), {"port": 80}), {"add_default": "tcp"})
}

test_faults[reason] if {
	some reason, case in {
		"interval is 10s; raise it to at least 30s": [{}, {"min_interval": "30s"}],
		"interval is 10s; lower it to at most 5s": [{}, {"max_interval": "5s"}],
		"timeout is 10s; lower it to at most 5s": [{}, {"max_timeout": "5s"}],
		"timeout is 10s; lower it to at most 3s": [{"timeout": "0s"}, {"max_timeout": "3s"}],
		"interval is .5s; raise it": [{"interval": ".5s"}, {"min_interval": "1s"}],
		"timeout is 1ms; raise it to at least 1s": [{"timeout": "1ms"}, {"min_timeout": "1s"}],
		"tls_skip_verify is forbidden": [{"tls_skip_verify": true}, {"forbid_tls_skip_verify": true}],
		"checks that run commands": [{"type": "script"}, {"forbid_scripts": true}],
		"it probes 10.9.9.9, not the service; point it at 10.0.0.5": [{"tcp": "10.9.9.9:80"}, {"own_address": true}],
	}
	some message in checks.deny with input as given(probe(case[0]), case[1])
	contains(message, reason)
}

test_own_address if {
	checks.deny == set() with input as given(probe({}), {"own_address": true})
	checks.deny == set() with input as given(object.union(probe({"tcp": "localhost:80"}), {"address": ""}), {"own_address": true})
}

test_reject_keeps_the_service if {
	request := given(probe({}), {"max_interval": "5s", "action": "reject"})
	checks.deny == set() with input as request
	{r.id | some r in checks.reject_checks} == {"c"} with input as request
}

test_bad_params if {
	count(checks.registrar_param_errors) == 3 with input as given({}, {"add_default": "udp", "action": "drop", "max_timeout": "soon"})
}

test_a_catalog_write_is_probed_at_its_node if {
	node := {"node": {"address": "10.0.0.5"}, "source": {"kind": "gateway", "attributes": {"catalog_node": "n"}}}
	checks.set.checks["default"].tcp == "10.0.0.5:80" with input as object.union(given({"port": 80}, {"add_default": "tcp"}), node)
	service := object.union(probe({}), {"address": ""})
	checks.deny == set() with input as object.union(given(service, {"own_address": true}), node)
}

test_deregister_after if {
	params := {"deregister_after": "1h", "add_default": "tcp"}
	checks.set.checks == {"c": {"deregister_critical_service_after": "1h"}} with input as given(probe({}), params)
	checks.set.checks == {} with input as given(probe({"deregister_critical_service_after": "5m"}), params)
	checks.set.checks == {} with input as given(probe({"notes": "registrar: definition unknown"}), params)
	checks.set.checks == {} with input as given(probe({}), {})
	checks.set.checks["default"].deregister_critical_service_after == "1h" with input as given({"port": 80}, params)
}
