# Sidecars through which Traefik connects.
package registrar.lib.routes.traefik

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
	sidecar_tags
	missing := {key | some key, value in labels; not $"{prefix}{key}={value}" in sidecar_tags}
	count(missing) > 0
}
