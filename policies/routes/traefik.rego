# What Traefik's provider for the Consul catalog makes of one instance's tags.
package registrar.lib.routes.traefik

import data.registrar.lib.routes.options
import data.registrar.lib.routes.rule
import data.registrar.lib.std

prefix := $"{input.params.traefik_prefix}."

version := format_int(input.params.traefik_version, 10)

tags := [tag | some tag in input.service.tags; startswith(tag, prefix)]

# Each tag's value by its key, without the prefix. Of two with one key the last counts.
labels := object.union_n([{substring(tag, count(prefix), at - count(prefix)): substring(tag, at + 1, -1)} |
	some tag in tags
	at := indexof(tag, "=")
	at >= count(prefix)
])

# The same by keys in lower case, as Traefik compares them.
settings := object.union_n([{lower(key): value} | some key, value in labels])

truths := {"1", "t", "T", "true", "TRUE", "True"}

falsehoods := {"0", "f", "F", "false", "FALSE", "False"}

is_exposed := false if {
	input.params.traefik_prefix == ""
} else := settings.enable in truths if {
	settings.enable
} else := input.params.exposed_by_default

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
}

is_passed_over(key) if {
	version == "2"
	endswith(key, ".loadbalancer.server.url")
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
	regex.match(`^http\.middlewares\.[^.]+\.plugin\.[^.]+`, key)
} else := known_type(group, option) if {
	[group, _, option] := parts(key)
}

# A key as its group, such as "http.routers", a name and an option.
parts(key) := array.slice(regex.find_all_string_submatch_n(`^([^.]+\.[^.]+)\.([^.]+)\.(.+)$`, key, 1)[0], 1, 4)

known_type(group, option) := type if {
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

is_a_number(value) if regex.match(`^[-+]?\d+$`, value)

# ---- What the instance defines

# The names in each group, in lower case, with the spelling that Traefik takes.
# Rules that are looked up by key are comprehensions here, which OPA evaluates only once.
declared := {group: spellings_in(group) | some [group, _] in written_names}

spellings_in(group) := {lower(name): min({other | some [_, other] in written; lower(other) == lower(name)}) |
	written := {pair | some pair in written_names; pair[0] == group}
	some [_, name] in written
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
default_names := {trim(regex.replace(service_name, `[^\pL\pN]+`, "-"), "-")} if {
	not is_canary
} else := set()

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
	option(router.group, router.name, "rulesyntax") == "v2"
} else := version

rule_faults := {router: rule.faults(parsed, router.protocol, syntax_of(router)) | some router, parsed in rules}

faults contains $"Traefik drops {router.title} for its rule: {fault}" if {
	some router, found in rule_faults
	some fault in found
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
	chains := {own: local_names(object.get(settings, $"{group}.{own}.chain.middlewares", "")) | some own, _ in declared[group]}
	some name in graph.reachable(chains, local_names(option(router.group, router.name, "middlewares")))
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
	some fault in middleware_faults(key, value)
}

# Worst is a basicauth without users: Traefik 3.7 panics, and takes no change of any service while it is there.
faults contains $`middleware "{middleware.name}" cannot be built, so {middleware.router.title} cannot work; set {type}.{needed[type][0]}` if {
	some middleware in used
	some type in types_of(middleware)
	every key in needed[type] {
		object.get(middleware.options, $"{type}.{key}", "") == ""
	}
}

# A middleware of each type needs one of these options.
needed := {
	"addprefix": ["prefix"], "basicauth": ["users", "usersfile"], "ipallowlist": ["sourcerange"],
	"ipwhitelist": ["sourcerange"], "redirectscheme": ["scheme"], "retry": ["attempts"],
}

middleware_faults(key, value) := {$"{key} is no regular expression" | not regex.is_valid(value)} if {
	key in {"redirectregex.regex", "replacepathregex.regex"}
} else := {$`"{range}" is no address or network` |
	some item in split(value, ",")
	range := trim_space(item)
	not std.is_ip(range)
	not net.cidr_is_valid(range)
} if {
	endswith(key, ".sourcerange")
	value != ""
} else := {"compress must be true; to turn it off, take it from the router"} if {
	key == "compress"
	not lower(value) in {"", "true"}
} else := {"each of its users must be NAME:HASH" | some user in split(value, ","); count(split(user, ":")) != 2} if {
	key == "basicauth.users"
	value != ""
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
	why_ignored(key)
}

doubts contains $`{router.title} takes the connections of every entry point, other services' HTTP too; add the tag "{prefix}{router.group}.{router.name}.entrypoints"` if {
	some router in routers
	router.protocol == "tcp"
	takes_all(router)
	not is_set(router, "entrypoints")
}

# ---- What it serves

routes contains route if {
	some router, parsed in rules
	count(rule_faults[router]) == 0
	some route in rule.routes(parsed)
	[router.protocol, route.host] != ["tcp", "*"]
}

# A router that takes all the traffic of an entry point leaves none for another.
entry_points contains $"{router.protocol} entry point {trim_space(name)}" if {
	some router in routers
	takes_all(router)
	some name in split(option(router.group, router.name, "entrypoints"), ",")
}

takes_all(router) if router.protocol == "udp"

takes_all(router) if [[call.name, call.args] | some call in rules[router].calls] == [["hostsni", ["*"]]]
