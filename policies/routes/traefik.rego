# What Traefik's provider for the Consul catalog makes of one instance's tags.
package registrar.lib.routes.traefik

prefix := $"{input.params.traefik_prefix}."

version := format_int(input.params.traefik_version, 10)

tags := prefixed(input.service.tags)

prefixed(given) := [tag | some tag in given; startswith(tag, prefix)]

labels := labels_in(tags)

# Each tag's value by its key, without the prefix. Of two with one key the last counts.
labels_in(given) := object.union_n([{key: value} |
	some tag in given
	some [_, key, value] in regex.find_all_string_submatch_n(tag_pattern, tag, 1)
])

tag_pattern := sprintf(`(?s)^[^=]{%d}([^=]*)=(.*)`, [count(prefix)])

# The same by keys in lower case, as Traefik compares them.
settings := in_lower_case(labels)

in_lower_case(written) := object.union_n([{lower(key): value} | some key, value in written])

keys := object.keys(settings)

truths := {"1", "t", "T", "true", "TRUE", "True"}

falsehoods := {"0", "f", "F", "false", "FALSE", "False"}

is_exposed := exposes(settings)

exposes(given) := false if {
	input.params.traefik_prefix == ""
} else := given.enable in truths if {
	given.enable
} else := input.params.exposed_by_default

# Traefik then asks Consul for the instances with that very tag, in any case.
faults contains $`tag "{prefix}enable" has "{settings.enable}", so Traefik does not find the instance; write true` if {
	not input.params.exposed_by_default
	is_exposed
	not $"{lower(prefix)}enable=true" in {lower(tag) | some tag in tags}
}
