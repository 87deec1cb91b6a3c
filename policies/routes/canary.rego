# A canary runs beside the live instances of its service, and Traefik deletes a name that the two define differently.
package registrar.lib.routes.canary

import data.registrar.lib.routes.traefik

faults contains $`the canary defines the {kind} "{name}" differently from the live service, so Traefik drops it for both; give the canary's another name` if {
	live := definitions(settings_of(input.live.tags))
	some [kind, name], options in definitions(traefik.settings)
	live[[kind, name]] != options
}

# Traefik first reads the tags of all instances as one list, in which Consul may put this one last.
doubts contains $`the canary's tag "{traefik.prefix}enable=false" can hide the live service from Traefik too; give the canary a router of its own instead` if {
	traefik.exposes(settings_of(input.live.tags))
	traefik.settings.enable in traefik.falsehoods
}

settings_of(tags) := traefik.in_lower_case(traefik.labels_in(traefik.prefixed(tags)))

# The options of each router, service and middleware, by its kind and name. Instances may differ in their servers.
definitions(settings) := {[kind, name]: options_of(settings, group, name) |
	traefik.exposes(settings)
	some group, kind in traefik.kinds
	some name in names_in(settings, group)
}

options_of(settings, group, name) := object.union(default_service(settings, group), {option: value |
	some key, value in settings
	[group, name, option] = traefik.parts(key)
	not startswith(option, "loadbalancer.server.")
})

default_service(settings, group) := {"service": min(names_in(settings, replace(group, "routers", "services")))} if {
	endswith(group, ".routers")
} else := {}

names_in(settings, group) := {default_name(settings)} if {
	count(declared(settings, group)) == 0
	has_default(settings, group)
} else := declared(settings, group)

declared(settings, group) := {name | some key, _ in settings; [group, name, _] = traefik.parts(key)}

has_default(settings, group) if {
	endswith(group, ".services")
	uses(settings, split(group, ".")[0])
}

has_default(settings, "http.routers") if {
	uses(settings, "http")
	count(declared(settings, "http.services")) < 2
}

uses(settings, protocol) if strings.any_prefix_match(object.keys(settings), $"{protocol}.")

uses(settings, "http") if not strings.any_prefix_match(object.keys(settings), ["tcp.", "udp."])

# Traefik adds a hash of the tags to the name of one that says it is a canary.
default_name(settings) := $"{lower(traefik.default_name)}-HASH" if {
	settings["consulcatalog.canary"] in traefik.truths
} else := lower(traefik.default_name)
