# What may be a mistake.
package registrar.lib.routes.traefik

doubts contains $`{router.title} uses the {kind} "{name}", which this service does not define; Traefik drops it unless another does` if {
	some router in routers
	some [kind, name] in references(router)
	not contains(name, "@")
	not $"{router.protocol} {kind} {name}" in names
}

doubts contains $`Traefik ignores the tag "{tag}"; write it as {prefix}KEY=VALUE, with a key under http, tcp or udp` if {
	input.params.traefik_prefix != ""
	count(usual_labels) < count(tags)
	some tag in tags
	not regex.match(`(?i)^(enable|consulcatalog\.|http|tcp|udp|tls\.)[^=]*=`, trim_prefix(tag, prefix))
}

doubts contains $`Traefik ignores the tag "{prefix}{key}"; {why_ignored(key)}` if {
	is_exposed
	some label, _ in unusual_labels
	key := lower(label)
	regex.match(`\]$|^http\.serverstransports\.|\.parentrefs$`, key) # most end here
	why_ignored(key)
}

references(router) := {["middleware", name] | some name in listed(router, "middlewares")} | {["service", name] |
	name := router.options.service
	name != ""
}
