# Routers that Traefik drops.
package registrar.lib.routes.traefik

import data.registrar.lib.routes.reach
import data.registrar.lib.routes.rule

faults contains $`{router.title} names no service, and the instance has several, so Traefik drops it; add the tag "{tag}"` if {
	some router in routers
	count(declared[$"{router.protocol}.services"]) > 1
	not has_option(router, "service")
	tag := $"{prefix}{router.group}.{router.name}.service"
}

faults contains $"{router.title} has no rule, so Traefik drops it; add one such as HostSNI(`*`)" if {
	some router in routers
	router.protocol == "tcp"
	not has_option(router, "rule")
}

faults contains $"Traefik drops {router.title} for its rule: {fault}" if {
	some router, found in rule_faults
	some fault in found
}

# Traefik keeps the highest thousand for its own routers.
faults contains $"{router.title} has too high a priority, so Traefik drops it; write at most 9223372036854774807" if {
	some router in routers
	priority := trim_prefix(router.options.priority, "+")
	count(priority) == 19
	is_a_number(priority)
	priority > "9223372036854774807"
}

# Tags define neither, and a name without a provider is looked for among the tags.
faults contains $`tag "{prefix}{key}" has "{value}", which Traefik cannot find, so it drops the router; write {value}@file` if {
	endings := [".loadbalancer.serverstransport", ".tls.options"]
	strings.any_suffix_match(keys, endings) # most end here
	is_exposed
	some key, value in settings
	strings.any_suffix_match(key, endings)
	not value == ""
	not contains(value, "@")
	not needs_no_provider(key, value)
	is_sound(key, value)
}

faults contains $`{router.title} matches a host name without TLS, so Traefik drops it; add the tag "{prefix}{router.group}.{router.name}.tls=true"` if {
	some router, parsed in rules
	some call in parsed.calls
	call.name == "hostsni"
	call.args != ["*"]
	not has_tls(router)
}

has_option(router, key) if router.options[key] != ""

# Such a rule has no fault and raises no doubt, so it need not be parsed.
usual_routes := {router: reach.usual_routes(router.options.rule) | some router in routers; router.protocol == "http"}

# All other rules.
rules := {router: rule.parse(router.options.rule) |
	some router in routers
	not usual_routes[router]
	router.protocol != "udp"
	has_option(router, "rule")
}

syntax_of(router) := "2" if {
	version == "2"
} else := "2" if {
	router.options.rulesyntax == "v2"
} else := "3" if {
	has_option(router, "rulesyntax")
} else := trim_prefix(input.params.default_rule_syntax, "v")

rule_faults := {router: rule.faults(parsed, router.protocol, syntax_of(router)) | some router, parsed in rules}

doubts contains $"{router.title} may match nothing: {doubt}" if {
	some router, parsed in rules
	some doubt in rule.doubts(parsed, syntax_of(router))
	count(rule_faults[router]) == 0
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

has_tls(router) if lower(router.options.tls) in {"", "true"}

has_tls(router) if {
	not router.options.tls
	strings.any_prefix_match(object.keys(router.options), "tls.")
}

# The names in an option that is a list.
listed(router, key) := {trim_space(name) | some name in split(router.options[key], ",")} - {""}
