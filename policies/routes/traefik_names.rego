# What the instance defines.
package registrar.lib.routes.traefik

# The names in each group, in lower case, with the spelling that Traefik takes.
# Rules that are looked up by key are comprehensions here, which OPA evaluates only once.
declared := {group: spellings_in(group) | some group in {pair[0] | some pair in written_names}}

spellings_in(group) := {lower(name): min({other | some other in written; lower(other) == lower(name)}) |
	written := {pair[1] | some pair in written_names; pair[0] == group}
	some name in written
}

written_names := {[group, words[2]] |
	is_exposed
	some label, _ in labels
	words := split(label, ".")
	count(words) > 3
	group := lower($"{words[0]}.{words[1]}")
	group in groups
}

groups := {"http.routers", "http.services", "http.middlewares", "tcp.routers", "tcp.services", "tcp.middlewares", "udp.routers", "udp.services"}

names_in(group) := object.get(declared, group, {})

option(group, name, key) := settings[$"{group}.{name}.{key}"]

protocols contains protocol if {
	some protocol in ["tcp", "udp"]
	some kind in ["routers", "services"]
	declared[$"{protocol}.{kind}"]
}

protocols contains "http" if {
	is_exposed
	count({"tcp.routers", "tcp.services", "udp.routers", "udp.services"} & object.keys(declared)) == 0
}

protocols contains "http" if {
	some group, _ in declared
	startswith(group, "http.")
}

# Through Connect, Traefik takes a proxy, with its tags, for an instance of the service behind it.
uses_connect := settings["consulcatalog.connect"] in truths if {
	settings["consulcatalog.connect"]
} else := input.params.connect_by_default

service_name := input.service.proxy.destination_service_name if {
	input.service.kind == "connect-proxy"
	uses_connect
} else := input.service.name

default default_names := set()

# A canary's default name has a hash of its tags, and so meets no other.
default_names := {default_name} if not is_canary

default_name := trim(regex.replace(service_name, `[^\pL\pN]+`, "-"), "-")

is_canary if settings["consulcatalog.canary"] in truths

# Each router, service and middleware, as "http router NAME".
names contains $"{replace(trim_suffix(group, "s"), ".", " ")} {name}" if {
	some group, spellings in declared
	some name in spellings
}

names contains $"{protocol} service {name}" if {
	some protocol in protocols
	not declared[$"{protocol}.services"]
	some name in default_names
}

names contains $"http router {name}" if {
	"http" in protocols
	not declared["http.routers"]
	count(names_in("http.services")) < 2
	some name in default_names
}

routers contains {"protocol": protocol, "group": group, "name": name, "title": $`{protocol} router "{spelling}"`} if {
	some protocol in protocols
	group := $"{protocol}.routers"
	some name, spelling in names_in(group)
}
