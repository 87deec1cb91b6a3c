# What it serves.
package registrar.lib.routes.traefik

import data.registrar.lib.routes.reach

# Without TLS a TCP router comes before every HTTP router. With TLS, those that name the host come first.
faults contains takes_every_entry_point(router) if {
	some router in takes_all
	router.protocol == "tcp"
	not has_option(router, "entrypoints")
	not has_tls(router)
}

doubts contains takes_every_entry_point(router) if {
	some router in takes_all
	router.protocol == "tcp"
	not has_option(router, "entrypoints")
	has_tls(router)
}

takes_every_entry_point(router) := message if {
	tag := $"{prefix}{router.group}.{router.name}.entrypoints"
	message := $`{router.title} takes the connections of every entry point, other services' HTTP too; add the tag "{tag}"`
}

reached := object.union(usual_routes, {router: reach.routes(parsed, syntax_of(router)) | some router, parsed in rules})

# A router without entry points is on all of them.
entry_points_of(router) := listed(router, "entrypoints")

routes contains object.union(route, {"entry_points": entry_points_of(router)}) if {
	some router, found in reached
	some route in found
	not takes_connections(router, route)
}

# Such a route is claimed as an entry point, and not as a host.
takes_connections(router, route) if {
	router.protocol == "tcp"
	route.host == "*"
}

# By default a router's priority is the length of its rule. Without TLS, a TCP router competes with none that names a host.
is_raised(router) if {
	priority_of(router) > count(router.options.rule)
	can_name_hosts(router)
}

can_name_hosts(router) if router.protocol == "http"

can_name_hosts(router) if has_tls(router)

is_last_resort(router) if priority_of(router) <= 1

# It is undefined for 0, which asks for the default.
priority_of(router) := to_number(concat("", [match[1], match[2]])) if {
	some match in regex.find_all_string_submatch_n(`^(?:\+|(-))?0*([1-9]\d{0,18})$`, router.options.priority, 1)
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
	some router, found in rule_faults
	count(found) == 0
	some route in reached[router]
	takes_connections(router, route)
}
