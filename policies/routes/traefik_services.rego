# Services without an address to send to.
package registrar.lib.routes.traefik

faults contains $`{protocol} service "{name}" has no load balancer, so Traefik skips the whole instance; add the tag "{tag}"` if {
	some protocol in protocols
	group := $"{protocol}.services"
	some name, given in defined[group]
	not strings.any_prefix_match(object.keys(given), "loadbalancer")

	# Or else that is the cause.
	count(bad_tags) == 0 # regal ignore:non-loop-expression
	tag := $"{prefix}{group}.{name}.loadbalancer.server.port"
}

faults contains $`http service "{name}" has a url and a {other}, so Traefik skips the whole instance; remove one` if {
	version == "3"
	some name, given in defined["http.services"]
	given["loadbalancer.server.url"]
	some other in ["port", "scheme"]
	given[$"loadbalancer.server.{other}"]
}

faults contains $`tag "{prefix}{key}" has "{value}", so Traefik has nowhere to send requests; write a port's number` if {
	is_exposed
	some key, value in settings
	endswith(key, ".loadbalancer.server.port")
	not regex.match(`^\d*$`, value)
}

faults contains $`tag "{prefix}{key}" has "{value}", so Traefik drops the service's routers; write {form.example}` if {
	strings.any_suffix_match(keys, object.keys(balancer_forms)) # most end here
	is_exposed
	some key, value in settings
	some ending, form in balancer_forms
	endswith(key, ending)
	is_sound(key, value)
	not regex.match(form.pattern, value)
}

doubts contains $"the service has no port, so Traefik sends its traffic to port 0; give it one, or the tag \"{tag}\"" if {
	input.service.port == 0
	count(tags) > 0 # one that asks for no route loses none
	not input.service.kind == "connect-proxy" # the agent gives a sidecar its port
	some protocol in protocols
	some name, given in object.get(defined, $"{protocol}.services", {"NAME": {}})
	not given["loadbalancer.server.port"]
	not given["loadbalancer.server.url"]
	tag := $"{prefix}{protocol}.services.{name}.loadbalancer.server.port"
}

balancer_forms := {
	".loadbalancer.strategy": {"pattern": `^(wrr|p2c|hrw|leasttime|)$`, "example": "wrr, p2c, hrw or leasttime"},
	".loadbalancer.server.url": {"pattern": `^$|^\w+://[^\s/]+`, "example": "a URL such as http://10.0.0.1:8080"},
	".responseforwarding.flushinterval": {"pattern": `^[-+]?(\d*|([\d.]+[a-zµμ]{1,2})+)$`, "example": "a duration such as 100ms"},
}
