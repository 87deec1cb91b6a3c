package registrar.shop

add_tags contains "up" if input.probes.role.code == 0

warn contains sprintf("%s on %s, Consul %s", [input.source.kind, input.node.name, input.consul.version])

deny contains sprintf("%s moves it from port %d", [input.caller.address, input.previous.port]) if {
	input.previous.port != input.service.port
}
