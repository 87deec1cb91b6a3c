package registrar.lib.testing_test

import data.registrar.lib.testing

test_a_parameter_is_replaced_whole if {
	built := testing.hook_input({"a": {"x": 1}, "b": 2}, {"params": {"a": {"y": 3}}})
	built.params == {"a": {"y": 3}, "b": 2}
	built.source.kind == "file"
}

test_checks_get_ids_and_types if {
	one := testing.hook_input({}, {"service": {"name": "web", "checks": [{"ttl": "1s"}]}})
	one.service.checks == [{"id": "service:web", "type": "ttl", "ttl": "1s"}]

	two := testing.hook_input({}, {"service": {"name": "web", "checks": [{"ttl": "1s"}, {"tcp": ":1"}]}})
	two.service.checks[1] == {"id": "service:web:2", "type": "tcp", "tcp": ":1"}
}

test_a_sidecar_inherits if {
	service := {"name": "web", "ports": [{"port": 80, "default": true}], "connect": {"sidecar_service": {}}}
	built := testing.hook_input({}, {"service": service})
	built.service.connect.sidecar_service.proxy.local_service_port == 80
}

test_a_caller_is_at_the_gateway if {
	token := {"service_identities": ["b"], "templated_policies": [{"template": "builtin/service", "name": "a"}]}
	built := testing.hook_input({}, {"caller": {"token": token, "certificate": {}}})
	built.source.kind == "gateway"
	built.caller.token.service_identities == ["a", "b"]
}
