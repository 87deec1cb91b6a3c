# Tidies tags, then holds them to the team's rules.
package registrar.tags

import data.registrar.lib.std

defaults := {
	"required": [],
	"forbidden": [],
	"allowed_patterns": [],
	"add": [],
	"remove": [],
	"lowercase": false,
	"from_meta": {},
	# Routers read these tags as configuration, in which case matters.
	"keep": ["traefik.*", "urlprefix-*"],
}

registrar_param_errors contains message if {
	some message in std.not_strings(input.params, ["required", "forbidden", "allowed_patterns", "add", "remove", "from_meta", "keep"])
}

registrar_param_errors contains $"allowed_patterns: {pattern} is not a regular expression" if {
	some pattern in input.params.allowed_patterns
	not regex.is_valid(pattern)
}

kept(tag) if std.matches_any(input.params.keep, tag)

spelt(tag) := lower(tag) if {
	input.params.lowercase
	lower(tag) != tag
	not kept(tag)
} else := tag

removed(tag) if {
	input.params.remove != []
	some spelling in {tag, spelt(tag)}
	std.matches_any(input.params.remove, spelling)
	not kept(tag)
}

remaining := input.service.tags if {
	input.params.remove == []
	text := concat("", input.service.tags)
	lower(text) == text # most need no edit, and this is far cheaper than a call for each
} else := [spelt(tag) | some tag in input.service.tags; not removed(tag)]

set["tags"] := [tag | some i, tag in remaining; not tag in array.slice(remaining, 0, i)] if {
	remaining != input.service.tags
}

add_tags contains spelt(tag) if some tag in input.params.add

add_tags contains spelt(concat("", [prefix, input.service.meta[key]])) if some key, prefix in input.params.from_meta

deny contains $`a tag "{pattern}" is required; add one` if {
	some pattern in input.params.required
	every tag in input.service.tags {
		not std.matches(pattern, tag)
	}
}

deny contains $`tag "{tag}" is forbidden; remove it` if {
	some pattern in input.params.forbidden
	strings.any_prefix_match(input.service.tags, split(pattern, "*")[0]) # most fail here, for all tags at once
	some tag in input.service.tags
	std.matches(pattern, tag)
}

deny contains $`tag "{tag}" must match one of {concat(", ", input.params.allowed_patterns)}; change or remove it` if {
	count(input.params.allowed_patterns) > 0
	some tag in input.service.tags
	not kept(tag)
	every pattern in input.params.allowed_patterns {
		not regex.match(pattern, tag)
	}
}
