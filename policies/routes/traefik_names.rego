# What the instance defines.
package registrar.lib.routes.traefik

# Each label of the form GROUP.NAME.OPTION, in its parts. Only the label and the spelling of the name keep their case.
# Rules that are looked up by key are comprehensions here, which OPA evaluates only once.
entries := [[label, lower(group), spelling, lower(option), value] |
	is_exposed
	some label, value in labels
	some [_, group, spelling, option] in regex.find_all_string_submatch_n(`(?s)^([^.]*\.[^.]*)\.([^.]*)\.(.*)`, label, 1)
]

# The value of each option, by its group, its name and itself.
defined := object.union_n([{group: {lower(spelling): {option: value}}} | some [_, group, spelling, option, value] in entries])

# The names in each group, in lower case, with the spelling that Traefik takes: the least.
declared := object.union_n([{group: {lower(spelling): spelling}} |
	written := {[group, spelling] | some [_, group, spelling, _, _] in entries}
	some [group, spelling] in array.reverse(sort(written))
	kinds[group]
])

# What each group holds.
kinds := {
	"http.routers": "http router", "http.services": "http service", "http.middlewares": "http middleware",
	"tcp.routers": "tcp router", "tcp.services": "tcp service", "tcp.middlewares": "tcp middleware",
	"udp.routers": "udp router", "udp.services": "udp service",
}

names_in(group) := object.get(declared, group, {})

protocols := named if {
	named := {split(group, ".")[0] | some group, _ in declared; group != "tcp.middlewares"}
	named != set()
} else := {"http" | is_exposed}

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
names contains $"{kind} {name}" if {
	some group, spellings in declared
	kind := kinds[group]
	some name in spellings
}

names contains $"{protocol} service {name}" if {
	some protocol in protocols
	not declared[$"{protocol}.services"]
	some name in default_names
}

names contains $"http router {name}" if {
	not declared["http.routers"]
	"http" in protocols
	count(names_in("http.services")) < 2
	some name in default_names
}

routers contains {"protocol": protocol, "group": group, "name": name, "title": $`{protocol} router "{spelling}"`, "options": options} if {
	some protocol in protocols
	group := $"{protocol}.routers"
	some name, spelling in declared[group]
	options := defined[group][name]
}
