# Middlewares that Traefik cannot build.
package registrar.lib.routes.traefik

import data.registrar.lib.routes.middleware as middlewares

# The middlewares that each router uses, directly or through chains, with the options that this instance gives them.
used contains {"router": router, "name": name, "options": options} if {
	some router in routers
	first := local_names(router.options.middlewares)
	group := $"{router.protocol}.middlewares"
	some name in graph.reachable(chains_in(group), first)
	options := defined[group][name]
}

chains_in(group) := {own: local_names(object.get(given, "chain.middlewares", "")) | some own, given in defined[group]}

faults contains $`middleware "{middleware.name}" is in its own chain, so Traefik drops {middleware.router.title}; take it out` if {
	some middleware in used
	next := local_names(middleware.options["chain.middlewares"])
	middleware.name in graph.reachable(chains_in("http.middlewares"), next)
}

faults contains $`middleware "{middleware.name}" is of several types ({concat(", ", types)}), so Traefik drops {middleware.router.title}; {advice}` if {
	some middleware in used
	middleware.router.protocol == "http"
	types := types_of(middleware)
	count(types) > 1
	advice := "give each type a middleware of its own"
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
faults contains $`middleware "{middleware.name}" cannot be built, so {middleware.router.title} cannot work; set {type}.{needed[0]}` if {
	some middleware in used
	some type in types_of(middleware)
	needed := middlewares.needed[type]
	every key in needed {
		object.get(middleware.options, $"{type}.{key}", "") == ""
	}
}

local_names(list) := {trim_suffix(lower(trim_space(name)), "@consulcatalog") | some name in split(list, ",")}

types_of(middleware) := {split(key, ".")[0] | some key, _ in middleware.options}
