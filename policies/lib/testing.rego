# METADATA
# description: Helpers for the tests of any policy. Import data.registrar.lib.testing.
package registrar.lib.testing

# METADATA
# description: |
#   A whole hook input, with what production fills in. `defaults` is the policy's rule of that name, or {} if it
#   has none. `given` is any part of the input, such as {"service": {"name": "web"}, "params": {"max": 3}}.
hook_input(defaults, given) := object.union_n([
	{"node": {"name": "", "datacenter": "", "address": "", "meta": {}}, "consul": {}},
	object.remove(given, {"service", "previous", "live", "caller", "params"}),
	{"service": _with_sidecar(_service(object.get(given, "service", {})))},
	{key: _with_sidecar(_service(given[key])) | some key in ["previous", "live"]},
	{"caller": _caller(caller) | caller := given.caller},
	{"source": _source(given)},
	{"params": _replaced(defaults, object.get(given, "params", {}))},
])

# Unlike object.union, this replaces each member whole.
_replaced(base, members) := object.union(object.remove(base, members), members)

_filled(base, members) := _replaced(base, {key: value |
	some key, value in members
	not value in {"", 0, [], {}, null}
})

_source(given) := object.union({"kind": kind, "name": name, "origin": "", "attributes": {}}, source) if {
	source := object.get(given, "source", {})
	kind := object.get(source, "kind", _default_kind(given))
	name := object.get({"file": "files"}, kind, kind)
}

_default_kind(given) := "gateway" if {
	some key in ["caller", "previous"]
	given[key]
} else := "file"

_caller(caller) := object.union_n([
	{"listener": "default", "address": ""},
	{"certificate": {"name": "", "dns_names": [], "uris": []} | caller.certificate},
	caller,
	{"token": _token(token) | token := caller.token},
])

_token(token) := object.union_n([
	{"accessor_id": "", "auth_method": "", "templated_policies": []},
	token,
	{key: sort({name | some name in object.get(token, key, [])}) | some key in ["policies", "roles"]},
	{"service_identities": _identities(token, "service"), "node_identities": _identities(token, "node")},
])

_identities(token, kind) := sort(direct | templated) if {
	direct := {name | some name in token[$"{kind}_identities"]}
	templated := {policy.name |
		some policy in token.templated_policies
		policy.template == $"builtin/{kind}"
	}
}

_service(given) := object.union(service, {"checks": checks}) if {
	name := object.get(given, "name", "")
	ports := [named.port | some named in given.ports; named.default]
	empty := {"name": "", "kind": "", "address": "", "tags": [], "meta": {}, "checks": []}
	service := _filled(object.union(empty, {"id": name, "port": array.concat(ports, [0])[0]}), given)
	checks := [_filled({"id": _check_id(service, i), "type": _check_type(check)}, check) |
		some i, check in service.checks
	]
}

_check_id(service, i) := $"service:{service.id}:{i + 1}" if {
	count(service.checks) > 1
} else := $"service:{service.id}"

_check_type(check) := array.concat(types, [""])[0] if {
	types := [pair[1] |
		some pair in [
			["docker_container_id", "docker"], ["args", "script"], ["http", "http"], ["tcp", "tcp"], ["udp", "udp"],
			["grpc", "grpc"], ["h2ping", "h2ping"], ["os_service", "os_service"], ["ttl", "ttl"],
			["alias_service", "alias"], ["alias_node", "alias"],
		]
		count(check[pair[0]]) > 0
	]
}

_with_sidecar(parent) := object.union(parent, {"connect": {"sidecar_service": _service(sidecar)}}) if {
	given := parent.connect.sidecar_service
	inherited := object.union(object.filter(parent, {"address", "tags", "meta"}), {
		"id": $"{parent.id}-sidecar-proxy",
		"name": $"{parent.name}-sidecar-proxy",
		"kind": "connect-proxy",
	})
	sidecar := object.union_n([
		_filled(inherited, given),
		object.filter(parent, {"namespace", "partition"}),
		{"proxy": _proxy(parent, object.get(given, "proxy", {}))},
	])
} else := parent

_proxy(parent, given) := _filled(object.union(destination, port), given) if {
	destination := {"destination_service_name": parent.name, "destination_service_id": parent.id}
	port := {"local_service_port": parent.port |
		parent.port > 0
		not parent.socket_path
		not given.local_service_socket_path
	}
}
