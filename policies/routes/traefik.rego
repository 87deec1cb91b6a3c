# What Traefik's provider for the Consul catalog makes of one instance's tags.
package registrar.lib.routes.traefik

import data.registrar.lib.routes.middleware as middlewares
import data.registrar.lib.routes.options
import data.registrar.lib.routes.reach
import data.registrar.lib.routes.rule
import data.registrar.lib.std

prefix := $"{input.params.traefik_prefix}."

version := format_int(input.params.traefik_version, 10)

tags := [tag | some tag in input.service.tags; startswith(tag, prefix)]

labels := labels_in(tags)

# Each tag's value by its key, without the prefix. Of two with one key the last counts.
labels_in(prefixed) := object.union_n([{substring(tag, count(prefix), at - count(prefix)): substring(tag, at + 1, -1)} |
	some tag in prefixed
	at := indexof(tag, "=")
	at >= count(prefix)
])

# The same by keys in lower case, as Traefik compares them.
settings := in_lower_case(labels)

in_lower_case(written) := object.union_n([{lower(key): value} | some key, value in written])

truths := {"1", "t", "T", "true", "TRUE", "True"}

falsehoods := {"0", "f", "F", "false", "FALSE", "False"}

is_exposed := exposes(settings)

exposes(given) := false if {
	input.params.traefik_prefix == ""
} else := given.enable in truths if {
	given.enable
} else := input.params.exposed_by_default

# Traefik then asks Consul for the instances with that very tag, in any case.
faults contains $`tag "{prefix}enable" has "{settings.enable}", so Traefik does not find the instance; write true` if {
	not input.params.exposed_by_default
	is_exposed
	not $"{lower(prefix)}enable=true" in {lower(tag) | some tag in tags}
}

# ---- Tags that do not decode, for which Traefik skips the whole instance

faults contains fault if some fault in bad_tags

bad_tags contains $`tag "{prefix}{key}" {fault}, so Traefik skips the whole instance` if {
	some key, value in labels
	fault := label_fault(lower(key), value)
}

is_decoded(key) if strings.any_prefix_match(key, ["enable", "consulcatalog."])

is_decoded(key) if {
	is_exposed
	strings.any_prefix_match(key, ["http", "tcp", "udp", "tls.stores"])
}

# Traefik neither uses these nor objects to them.
is_passed_over(key) if regex.match(`^\w+\.services\.[^.]+\.(weighted|mirroring|failover)\.|\.tls\.domains\.\w+$`, key)

is_passed_over(key) if why_ignored(key)

why_ignored(key) := "write a list as one tag, with commas" if {
	endswith(key, "]")
	type_of(regex.replace(key, `\[\d+\]$`, "")) == "text"
} else := "a transport must be defined in Traefik's file provider" if {
	startswith(key, "http.serverstransports.")
} else := "a router can have parents only in Traefik's file provider" if {
	endswith(key, ".parentrefs")
	version == "3"
}

is_passed_over(key) if {
	version == "2"
	endswith(key, ".loadbalancer.server.url")
}

is_passed_over(key) if is_of_a_late_2(key)

is_of_a_late_2(key) if {
	version == "2"
	regex.match(`^http\.middlewares\.[^.]+\.(forwardauth\.maxresponsebodysize|errors\.errorrequestheaders)$`, key)
}

doubts contains $`only late releases of Traefik 2.11 know the tag "{prefix}{key}"; an earlier one skips the whole instance` if {
	version == "2"
	is_exposed
	some key, _ in settings
	is_of_a_late_2(key)
}

is_passed_over(key) if {
	not type_of(key)
	strings.any_prefix_match(object.keys(settings), $"{key}.")
}

label_fault(key, value) := fault_in_words(key, value) if {
	not is_sound(key, value) # first, since most tags end here
	is_decoded(key)
	not std.matches_any(input.params.extra_options, key)
	not is_passed_over(key)
}

is_sound(key, value) if is_a(type_of(key), value)

fault_in_words(key, value) := $`has "{value}", which is no {type}` if {
	type := type_of(key)
} else := $"is no option of Traefik {version}{hint(key)}"

type_of(key) := "boolean" if {
	key in {"enable", "consulcatalog.connect", "consulcatalog.canary"}
} else := "text" if {
	contains(key, ".plugin.")
	regex.match(`^http\.middlewares\.[^.]+\.plugin\.[^.]+`, key)
} else := known_type(group, option) if {
	[group, _, option] := parts(key)
}

# A key as its group, such as "http.routers", a name and an option.
parts(key) := array.slice(regex.find_all_string_submatch_n(`^([^.]+\.[^.]+)\.([^.]+)\.(.+)$`, key, 1)[0], 1, 4)

known_type(group, option) := type if {
	not contains(option, "[") # as most are, which spares them the patterns
	type := table_type(group, option)
} else := type if {
	not contains(option, "[]")
	type := table_type(group, regex.replace(option, `\[\d+\]`, "[]"))
} else := table_type(group, regex.replace(option, `(\.(\w*headers|statusrewrites)\.).+$`, "$1*")) if {
	regex.match(`\.(\w*headers|statusrewrites)\..+$`, option)
}

table_type(group, option) := options.since_3[group][option] if {
	version == "3"
	options.since_3[group][option]
} else := options.since_2[group][option]

hint(key) := $` (write "{prefix}{group}.{name}.{near}")` if {
	[group, name, option] := parts(key)
	near := min({known |
		some table in [options.since_2, options.since_3]
		some known, _ in table[group]
		table_type(group, known)
		endswith(known, regex.replace($".{option}", `^.*(\.[^.]+)$`, "$1"))
		count({word | some word in split(option, "."); contains(known, word)}) == count(split(option, "."))
	})
} else := " (mend it, or add it to extra_options)"

is_a("text", _)

is_a("boolean", value) if value in (truths | falsehoods)

is_a("integer", value) if is_a_number(value)

is_a("duration", value) if is_a_number(value)

is_a("duration", value) if std.nanoseconds(value)

is_a_number(value) if regex.match(`^[-+]?\d{1,18}$`, value)

is_a_number(value) if {
	regex.match(`^[-+]?\d{19}$`, value)
	trim_left(value, "-+") <= "9223372036854775807"
}

# ---- What the instance defines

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

# A canary's default name has a hash of its tags, and so meets no other.
default_names := {default_name} if {
	not is_canary
} else := set()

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

# ---- Services without an address to send to

faults contains $`{protocol} service "{name}" has no load balancer, so Traefik skips the whole instance; add the tag "{prefix}{group}.{name}.loadbalancer.server.port"` if {
	some protocol in protocols
	group := $"{protocol}.services"
	some name, _ in names_in(group)
	not strings.any_prefix_match(object.keys(settings), $"{group}.{name}.loadbalancer")
	count(bad_tags) == 0 # or else that is the cause
}

doubts contains $"the service has no port, so Traefik sends its traffic to port 0; give it one, or the tag \"{prefix}{protocol}.services.{name}.loadbalancer.server.port\"" if {
	count(tags) > 0 # one that asks for no route loses none
	input.service.port == 0
	not input.service.kind == "connect-proxy" # the agent gives a sidecar its port
	some protocol in protocols
	some name, _ in object.get(declared, $"{protocol}.services", {"NAME": true})
	not option($"{protocol}.services", name, "loadbalancer.server.port")
	not option($"{protocol}.services", name, "loadbalancer.server.url")
}

faults contains $`http service "{name}" has a url and a {other}, so Traefik skips the whole instance; remove one` if {
	version == "3"
	some name, _ in names_in("http.services")
	option("http.services", name, "loadbalancer.server.url")
	some other in ["port", "scheme"]
	option("http.services", name, $"loadbalancer.server.{other}")
}

faults contains $`tag "{prefix}{key}" has "{value}", so Traefik has nowhere to send requests; write a port's number` if {
	is_exposed
	some key, value in settings
	endswith(key, ".loadbalancer.server.port")
	not regex.match(`^\d*$`, value)
}

faults contains $`tag "{prefix}{key}" has "{value}", so Traefik drops the service's routers; write {form.example}` if {
	some key, value in settings
	strings.any_suffix_match(key, object.keys(balancer_forms)) # most end here
	some ending, form in balancer_forms
	endswith(key, ending)
	is_exposed
	is_sound(key, value)
	not regex.match(form.pattern, value)
}

balancer_forms := {
	".loadbalancer.strategy": {"pattern": `^(wrr|p2c|hrw|leasttime|)$`, "example": "wrr, p2c, hrw or leasttime"},
	".loadbalancer.server.url": {"pattern": `^$|^\w+://[^\s/]+`, "example": "a URL such as http://10.0.0.1:8080"},
	".responseforwarding.flushinterval": {"pattern": `^[-+]?(\d*|([\d.]+[a-zµμ]{1,2})+)$`, "example": "a duration such as 100ms"},
}

# ---- Routers that Traefik drops

faults contains $`{router.title} names no service, and the instance has several, so Traefik drops it; add the tag "{prefix}{router.group}.{router.name}.service"` if {
	some router in routers
	count(names_in($"{router.protocol}.services")) > 1
	not is_set(router, "service")
}

is_set(router, key) if option(router.group, router.name, key) != ""

faults contains $"{router.title} has no rule, so Traefik drops it; add one such as HostSNI(`*`)" if {
	some router in routers
	router.protocol == "tcp"
	not is_set(router, "rule")
}

rules := {router: rule.parse(option(router.group, router.name, "rule")) |
	some router in routers
	router.protocol != "udp"
	is_set(router, "rule")
}

syntax_of(router) := "2" if {
	version == "2"
} else := "2" if {
	option(router.group, router.name, "rulesyntax") == "v2"
} else := "3" if {
	is_set(router, "rulesyntax")
} else := trim_prefix(input.params.default_rule_syntax, "v")

rule_faults := {router: rule.faults(parsed, router.protocol, syntax_of(router)) | some router, parsed in rules}

faults contains $"Traefik drops {router.title} for its rule: {fault}" if {
	some router, found in rule_faults
	some fault in found
}

doubts contains $"{router.title} may match nothing: {doubt}" if {
	some router, parsed in rules
	some doubt in rule.doubts(parsed, syntax_of(router))
	count(rule_faults[router]) == 0
}

# Traefik keeps the highest thousand for its own routers.
faults contains $"{router.title} has too high a priority, so Traefik drops it; write at most 9223372036854774807" if {
	some router in routers
	priority := trim_prefix(option(router.group, router.name, "priority"), "+")
	count(priority) == 19
	is_a_number(priority)
	priority > "9223372036854774807"
}

# Tags define neither, and a name without a provider is looked for among the tags.
faults contains $`tag "{prefix}{key}" has "{value}", which Traefik cannot find, so it drops the router; write {value}@file` if {
	some key, value in settings
	strings.any_suffix_match(key, [".loadbalancer.serverstransport", ".tls.options"])
	is_exposed
	not value == ""
	not contains(value, "@")
	not needs_no_provider(key, value)
	is_sound(key, value)
}

needs_no_provider(key, _) if {
	endswith(key, ".tls.options")
	settings[$"{trim_suffix(key, "options")}passthrough"] in truths
}

needs_no_provider(key, "default") if endswith(key, ".tls.options")

# Through Connect, Traefik puts a transport of its own in its place.
needs_no_provider(key, _) if {
	endswith(key, ".serverstransport")
	uses_connect
}

faults contains $`{router.title} matches a host name without TLS, so Traefik drops it; add the tag "{prefix}{router.group}.{router.name}.tls=true"` if {
	some router, parsed in rules
	some call in parsed.calls
	call.name == "hostsni"
	call.args != ["*"]
	not has_tls(router)
}

has_tls(router) if lower(option(router.group, router.name, "tls")) in {"", "true"}

has_tls(router) if {
	not option(router.group, router.name, "tls")
	strings.any_prefix_match(object.keys(settings), $"{router.group}.{router.name}.tls.")
}

middlewares_of(router) := {trim_space(name) | some name in split(option(router.group, router.name, "middlewares"), ",")} - {""}

# The middlewares that each router uses, directly or through chains, with the options that this instance gives them.
used contains {"router": router, "name": name, "options": options_of(group, name)} if {
	some router in routers
	group := $"{router.protocol}.middlewares"
	first := local_names(option(router.group, router.name, "middlewares"))
	some name in graph.reachable(chains_in(group), first)
}

chains_in(group) := {own: local_names(object.get(settings, $"{group}.{own}.chain.middlewares", "")) | some own, _ in declared[group]}

faults contains $`middleware "{middleware.name}" is in its own chain, so Traefik drops {middleware.router.title}; take it out` if {
	some middleware in used
	next := local_names(middleware.options["chain.middlewares"])
	middleware.name in graph.reachable(chains_in("http.middlewares"), next)
}

local_names(list) := {trim_suffix(lower(trim_space(name)), "@consulcatalog") | some name in split(list, ",")}

options_of(group, name) := {trim_prefix(key, start): value |
	start := $"{group}.{name}."
	some key, value in settings
	startswith(key, start)
}

types_of(middleware) := {split(key, ".")[0] | some key, _ in middleware.options}

faults contains $`middleware "{middleware.name}" is of several types ({concat(", ", types)}), so Traefik drops {middleware.router.title}; give each type a middleware of its own` if {
	some middleware in used
	middleware.router.protocol == "http"
	types := types_of(middleware)
	count(types) > 1
}

faults contains $`middleware "{middleware.name}" cannot be built, so Traefik drops {middleware.router.title}: {fault}` if {
	some middleware in used
	some key, value in middleware.options
	some fault in middlewares.faults(key, value)
}

faults contains $`middleware "{middleware.name}" cannot be built, so Traefik drops {middleware.router.title}: {fault}` if {
	some middleware in used
	some fault in middlewares.joint_faults(middleware.options)
}

# Worst is a basicauth without users: Traefik 3.7 panics, and takes no change of any service while it is there.
faults contains $`middleware "{middleware.name}" cannot be built, so {middleware.router.title} cannot work; set {type}.{middlewares.needed[type][0]}` if {
	some middleware in used
	some type in types_of(middleware)
	every key in middlewares.needed[type] {
		object.get(middleware.options, $"{type}.{key}", "") == ""
	}
}

# ---- Sidecars through which Traefik connects

sidecar_tags := input.service.connect.sidecar_service.tags if {
	count(input.service.connect.sidecar_service.tags) > 0 # or else it has its parent's
	is_exposed
	uses_connect
}

faults contains $`the sidecar has the tag "{tag}", and through Connect Traefik reads the sidecar's tags, so it makes no route; remove that tag` if {
	tag := $"{prefix}enable=false"
	tag in sidecar_tags
}

doubts contains $`the sidecar lacks the tag "{prefix}{min(missing)}", and through Connect Traefik reads the sidecar's tags; give it these too, or none` if {
	own := sidecar_tags
	missing := {key | some key, value in labels; not $"{prefix}{key}={value}" in own}
	count(missing) > 0
}

# ---- What may be a mistake

doubts contains $`{router.title} uses the {kind} "{name}", which this service does not define; Traefik drops it unless another does` if {
	some router in routers
	some [kind, name] in references(router)
	not contains(name, "@")
	not $"{router.protocol} {kind} {name}" in names
}

references(router) := {["middleware", name] | some name in middlewares_of(router)} | {["service", name] |
	name := option(router.group, router.name, "service")
	name != ""
}

doubts contains $`Traefik ignores the tag "{tag}"; write it as {prefix}KEY=VALUE, with a key under http, tcp or udp` if {
	input.params.traefik_prefix != ""
	some tag in tags
	not regex.match(`(?i)^(enable|consulcatalog\.|http|tcp|udp|tls\.)[^=]*=`, trim_prefix(tag, prefix))
}

doubts contains $`Traefik ignores the tag "{prefix}{key}"; {why_ignored(key)}` if {
	is_exposed
	some key, _ in settings
	regex.match(`\]$|^http\.serverstransports\.|\.parentrefs$`, key) # most end here
	why_ignored(key)
}

# ---- What it serves

# Without TLS a TCP router comes before every HTTP router. With TLS, those that name the host come first.
faults contains takes_every_entry_point(router) if {
	some router in takes_all
	router.protocol == "tcp"
	not is_set(router, "entrypoints")
	not has_tls(router)
}

doubts contains takes_every_entry_point(router) if {
	some router in takes_all
	router.protocol == "tcp"
	not is_set(router, "entrypoints")
	has_tls(router)
}

takes_every_entry_point(router) := $`{router.title} takes the connections of every entry point, other services' HTTP too; add the tag "{prefix}{router.group}.{router.name}.entrypoints"`

reached := {router: reach.routes(parsed, syntax_of(router)) | some router, parsed in rules}

# A router without entry points is on all of them.
entry_points_of(router) := {trim_space(name) | some name in split(object.get(settings, $"{router.group}.{router.name}.entrypoints", ""), ",")} - {""}

routes contains object.union(route, {"entry_points": entry_points_of(router)}) if {
	some router, found in reached
	some route in found
	not takes_connections(router, route)
}

# Such a route is claimed as an entry point, and not as a host.
takes_connections(router, route) if [router.protocol, route.host] == ["tcp", "*"]

# By default a router's priority is the length of its rule. Without TLS, a TCP router competes with none that names a host.
is_raised(router) if {
	priority_of(router) > count(option(router.group, router.name, "rule"))
	can_name_hosts(router)
}

can_name_hosts(router) if router.protocol == "http"

can_name_hosts(router) if has_tls(router)

is_last_resort(router) if priority_of(router) <= 1

# It is undefined for 0, which asks for the default.
priority_of(router) := to_number(concat("", [match[1], match[2]])) if {
	some match in regex.find_all_string_submatch_n(`^(?:\+|(-))?0*([1-9]\d{0,18})$`, option(router.group, router.name, "priority"), 1)
}

# A router that takes all the traffic of an entry point leaves none for another.
entry_points contains $"{router.protocol} entry point {name}" if {
	some router in takes_all
	some name in entry_points_of(router)
}

entry_points contains $"{router.protocol} entry point *" if {
	some router in takes_all
	count(entry_points_of(router)) == 0
}

takes_all contains router if {
	some router in routers
	router.protocol == "udp"
}

takes_all contains router if {
	some router, found in reached
	some route in found
	takes_connections(router, route)
	count(rule_faults[router]) == 0
}
