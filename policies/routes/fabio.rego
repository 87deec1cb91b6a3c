# What Fabio makes of tags such as "urlprefix-example.com/api strip=/api".
package registrar.lib.routes.fabio

entries contains {"tag": tag, "source": words[0], "options": array.slice(words, 1, count(words))} if {
	input.params.fabio_prefix != ""
	some tag in input.service.tags
	startswith(trim_space(tag), input.params.fabio_prefix)
	words := regex.split(`\s+`, trim_space(trim_prefix(trim_space(tag), input.params.fabio_prefix)))
}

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

forms := {
	"redirect": {"pattern": `^redirect=3\d\d,[^,]+$`, "example": "redirect=301,https://example.com"},
	"weight": {"pattern": `^weight=-?(\d+\.?\d*|\.\d+)$`, "example": "weight=0.25"},
}

routes contains {"host": host_of(match[1]), "path": match[2], "is_expression": regex.match(`[?\[{]`, match[1])} if {
	some entry in entries
	entry.source != ""
	not is_port(entry)
	match := regex.find_all_string_submatch_n(`^([^/]*)(.*)$`, entry.source, 1)[0]
}

host_of(text) := "*" if {
	text == ""
} else := regex.replace(lower(text), `\.?(:\d+)?$`, "")

ports contains $"port {trim_prefix(entry.source, ":")}" if {
	some entry in entries
	is_port(entry)
}

is_port(entry) if startswith(entry.source, ":")

is_port(entry) if {
	"proto=tcp" in entry.options
	regex.match(`^[\d.]+:\d+$`, entry.source)
}
