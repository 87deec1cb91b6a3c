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

registrar_param_errors contains $`from_probe.{name}: {json.marshal(answer)} matches nothing; give a code, or one line without spaces around it` if {
	some name, tags_by_answer in input.params.from_probe
	is_object(tags_by_answer)
	some answer, _ in tags_by_answer
	not is_answer(answer)
}

registrar_param_errors contains $`from_probe.{name}: "{answer}" matches nothing, since a key is no pattern; list each code or line` if {
	some name, tags_by_answer in input.params.from_probe
	is_object(tags_by_answer)
	some answer, _ in tags_by_answer
	regex.match(`^(\*|[1-5](?i:xx|\*\*?|\?\?)|[1-5]\d\d( ?[-,|] ?[1-5]\d\d)+)$`, answer)
}

# The denial would come only with that answer, perhaps at a failover, and would leave the old tags in place.
registrar_param_errors contains $`from_probe.{name} gives the tag "{tag}", which forbidden or allowed_patterns denies` if {
	some name, tags_by_answer in input.params.from_probe
	is_tags_by_answer(tags_by_answer)
	some tag in all_choices(tags_by_answer)
	is_denied(tag)
}

is_answer(text) if {
	text == first_line(text)
	not regex.match(`^(0[0-9]+)?$`, text)
}

# This repeats the tests of deny, where a call for each tag of each service would be slower.
forbidden_tags := std.expression_for(input.params.forbidden)

is_denied(tag) if regex.match(forbidden_tags, tag)

is_denied(tag) if {
	count(input.params.allowed_patterns) > 0
	not kept(tag)
	every pattern in input.params.allowed_patterns {
		not regex.match(pattern, tag)
	}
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

all_choices(tags_by_answer) := {spelt(tag) | some choice in tags_by_answer; some tag in listed(choice)}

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

	# Last, since few tags come this far.
	not kept(tag) # regal ignore:non-loop-expression
}

# Most need no edit, and these tests are far cheaper than calls for each tag.
remaining := input.service.tags if {
	input.params.remove == []
	not has_tag_to_lower
} else := [spelt(tag) | some tag in input.service.tags; not removed(tag)]

has_tag_to_lower if {
	input.params.lowercase
	text := concat("", input.service.tags)
	lower(text) != text
	some tag in input.service.tags
	lower(tag) != tag
	not kept(tag)
}

set["tags"] := [tag | some i, tag in remaining; not tag in array.slice(remaining, 0, i)] if {
	remaining != input.service.tags
}

add_tags contains spelt(tag) if some tag in input.params.add

add_tags contains spelt(tag) if {
	some key, prefix in input.params.from_meta
	tag := concat("", [prefix, input.service.meta[key]])
}

add_tags contains spelt(tag) if {
	some name, tags_by_answer in input.params.from_probe
	some tag in listed(chosen(name, tags_by_answer))
}

# registrar knows this function by its name, and so that the later lines of an output do not matter here.
first_line(text) := trim_space(split(trim_space(text), "\n")[0])

# A number is always a code. Otherwise a command that fails with 1 could not be told from one that prints 1.
# The parameters are tested first, so that registrar can tell when no output matters, and asks no hook about a new one.
by_first_line[name] := choice if {
	some name, tags_by_answer in input.params.from_probe
	some answer, choice in tags_by_answer
	trim(answer, "0123456789") != ""
	answer == first_line(input.probes[name].output)
}

# A command that succeeds and prints another key was meant to be read by its output. The tags of "0" would go to every server.
is_ambiguous contains name if {
	some name, tags_by_answer in input.params.from_probe
	some answer, _ in tags_by_answer
	answer == "0"
	input.probes[name].code == 0
	some printed, _ in tags_by_answer
	printed != answer
	printed == first_line(input.probes[name].output)
}

# The output's first line says more than the code, so it counts first.
chosen(name, tags_by_answer) := choice if {
	choice := by_first_line[name]
} else := tags_by_answer[format_int(input.probes[name].code, 10)] if not name in is_ambiguous

has_result(name) if input.probes[name].code

has_result(name) if input.probes[name].error

# Once a probe has answered or failed, its tags are its own to give, even if the service was submitted with one.
remove_tags contains spelt(tag) if {
	some name, tags_by_answer in input.params.from_probe
	has_result(name)
	owned := {folded(given) | some given in all_choices(tags_by_answer)}
	some tag in input.service.tags
	folded(tag) in owned
	not spelt(tag) in add_tags
}

# Consul's DNS ignores the case of a tag, so "Primary" would answer for primary.
folded(tag) := tag if {
	kept(tag)
} else := lower(tag)

deny contains $`a tag "{pattern}" is required; add one` if {
	some pattern in input.params.required
	every tag in input.service.tags {
		not std.matches(pattern, tag)
	}
}

deny contains $`tag "{tag}" is forbidden; remove it` if {
	input.params.forbidden != []
	some tag in input.service.tags
	regex.match(forbidden_tags, tag)
}

deny contains $`tag "{tag}" must match one of {concat(", ", input.params.allowed_patterns)}; change or remove it` if {
	count(input.params.allowed_patterns) > 0
	some tag in input.service.tags
	not kept(tag)
	every pattern in input.params.allowed_patterns {
		not regex.match(pattern, tag)
	}
}
