# What Fabio makes of tags such as "urlprefix-example.com/api strip=/api".
#
# For each it writes a line with the service's name, address and other tags, and then parses the lines of all services
# as one text. If any line fails, it keeps its old table, and so takes no change of any service.
package registrar.lib.routes.fabio

is_route(tag) if startswith(trim_space(tag), input.params.fabio_prefix)

is_used if count(entries) > 0

# Only a space ends the source. Any white space parts the options.
entries contains {"tag": tag, "source": expanded(source), "options": options} if {
	input.params.fabio_prefix != ""
	contains(concat("", input.service.tags), input.params.fabio_prefix) # most end here
	some tag in input.service.tags
	is_route(tag)
	text := trim_space(trim_prefix(trim_space(tag), input.params.fabio_prefix))
	source := split(text, " ")[0]
	options := regex.find_n(`[^\s\v\x85\pZ]+`, trim_prefix(text, source), -1)
}

# Fabio drops every variable but ${DC}, the datacenter, from the host and the path.
expanded(source) := concat("/", [without_variables(match[1]), without_variables(match[2])]) if {
	contains(source, "$")
	some match in regex.find_all_string_submatch_n(`(?s)^([^:/][^/]*|)/(.*)$`, source, 1)
} else := source

without_variables(text) := replace(regex.replace(text, `\$(?:\{(DC)\}|(DC)\b|\{[^}]*\}|[{*#$@!?\d-]|\w+)`, "$${$1$2}"), "${}", "")

# The datacenter's name has no character that means anything in a pattern.
plain(text) := regex.replace(text, `(?i)\$\{DC\}`, "dc")

host_and_path(source) := array.slice(regex.find_all_string_submatch_n(`(?s)^(:.*|[^/]*)(.*)$`, source, 1)[0], 1, 3)

# ---- Routes that do not work

faults contains $`tag "{entry.tag}" has no route, so Fabio cannot use it; write {input.params.fabio_prefix}HOST/PATH` if {
	some entry in entries
	entry.source == ""
}

faults contains $`tag "{entry.tag}" has a scheme, which Fabio takes for the host; remove it` if {
	some entry in entries
	contains(entry.source, "://")
}

faults contains $`tag "{entry.tag}" has "{option}", so Fabio cannot use it; write {form.example}` if {
	some entry in entries
	some option in entry.options
	form := forms[split(option, "=")[0]]
	not regex.match(form.pattern, option)
}

# A weight that is infinite, or nearly 0, ends Fabio's process.
forms := {
	"redirect": {"pattern": $`^redirect=3\d\d,{url}$`, "example": "redirect=301,https://example.com"},
	"weight": {"pattern": `^weight=([-+]?(\d{1,99}\.?\d{0,99}|\.\d{1,99})([eE][-+]?\d\d?)?)?$`, "example": "weight=0.25"},
}

# Go's parser takes these: a host with a numeric port, or the start of a relative URL; and then sound escapes.
url := concat("", [
	`([A-Za-z][A-Za-z\d+.-]*://([\w.:~-]*@)?([\pL\pN_.~$*-]*|\[[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*\])(:\d*)?`,
	`|[^,:/%?#\x00-\x1f\x7f]+|/([^,/%?#\x00-\x1f\x7f]|%[\da-fA-F]{2})*)`,
	`(/([^,%?#\x00-\x1f\x7f]|%[\da-fA-F]{2})*)?(\?[^,#\x00-\x1f\x7f]*)?(#([^,%]|%[\da-fA-F]{2})*)?`,
])

# ---- What may be a mistake

doubts contains "the service has no check, so Fabio gives it no route; add one" if {
	is_used
	not is_sidecar # the agent gives it checks
	not has_checks
}

doubts contains $`the proxy has the tag "{entry.tag}", so Fabio sends requests to its port, which takes only Connect's; give it tags of its own` if {
	is_sidecar
	some entry in entries
}

doubts contains $`tag "{entry.tag}" has "{option}", which Fabio ignores, so the route is open to all; write {name}=ip:10.0.0.0/8` if {
	some entry in entries
	some option in entry.options
	name := split(option, "=")[0]
	name in {"allow", "deny"}
	not regex.match(`^\w+=(?i:ip):`, option)
}

has_checks if count(input.service.checks) > 0

is_sidecar if input.service.kind == "connect-proxy"

# ---- What it serves

routes contains {"host": host_of(match[1]), "path": path, "is_expression": is_expression, "entry_points": ports_of(match[2])} if {
	some entry in entries
	entry.source != ""
	not is_port(entry)
	[host, path] := host_and_path(entry.source)
	match := regex.find_all_string_submatch_n(`(?s)^(.*?)\.?(?::(\d+))?$`, lower(host), 1)[0]
	is_expression := regex.match(`[?\[{\\]`, plain(host))
}

# Fabio tries the routes of each host that matches, and only then those without a host.
host_patterns contains host if {
	some entry in entries
	not is_port(entry)
	host := host_and_path(entry.source)[0]
	regex.match(`[*?\[{\\]`, plain(host))
}

host_of(text) := "*" if {
	text == ""
} else := text

# A request for one of these two may leave it out.
ports_of(port) := {port} - {"", "80", "443"}

ports contains $"port {trim_prefix(entry.source, ":")}" if {
	some entry in entries
	is_port(entry)
}

is_port(entry) if startswith(entry.source, ":")

is_port(entry) if {
	"proto=tcp" in entry.options
	regex.match(`^[\d.]+:\d+$`, entry.source)
}
