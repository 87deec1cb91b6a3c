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
	"from_probe": {},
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

registrar_param_errors contains $`from_probe.{name} must be an object of tags, such as \{"200" = "primary"}` if {
	some name, tags_by_answer in input.params.from_probe
	not is_tags_by_answer(tags_by_answer)
}

is_tags_by_answer(value) if {
	is_object(value)
	every choice in value {
		every tag in listed(choice) {
			is_string(tag)
			tag != ""
		}
	}
}

listed(choice) := choice if {
	is_array(choice)
} else := [choice]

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

# A number is always a code. Otherwise a command that fails with 1 could not be told from one that prints 1.
# The output's first line says more than the code, so it counts first.
chosen(tags_by_answer, result) := tags_by_answer[line] if {
	line := trim_space(split(result.output, "\n")[0])
	not regex.match(`^[0-9]*$`, line)
} else := tags_by_answer[format_int(result.code, 10)]

add_tags contains spelt(tag) if {
	some name, tags_by_answer in input.params.from_probe
	some tag in listed(chosen(tags_by_answer, input.probes[name]))
}

# Once a probe has answered or failed, its tags are its own to give, even if the service was submitted with one.
remove_tags contains spelt(tag) if {
	some name, tags_by_answer in input.params.from_probe
	input.probes[name]
	some choice in tags_by_answer
	some tag in listed(choice)
	not spelt(tag) in add_tags
}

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
