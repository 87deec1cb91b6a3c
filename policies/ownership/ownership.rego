# Each team registers only its own names, and meta.team says truly whose a service is.
package registrar.ownership

import data.registrar.lib.std

defaults := {"teams": {}, "unknown": "deny"}

lists := {"names", "roles", "policies", "certificates", "uids", "sources"}

registrar_param_errors contains `unknown must be "deny" or "allow"` if not input.params.unknown in {"deny", "allow"}

registrar_param_errors contains "teams is empty, so every service would be denied; add a team" if {
	input.params.teams == {}
	input.params.unknown == "deny"
}

registrar_param_errors contains $`teams.{name} needs names, such as ["{name}-*"]` if {
	some name, spec in input.params.teams
	not has_any(spec, "names")
}

registrar_param_errors contains "a team needs a name" if input.params.teams[""]

registrar_param_errors contains $"teams.{name} has the unknown key {key}; the keys are {concat(", ", lists)}" if {
	some name, spec in input.params.teams
	some key, _ in spec
	not key in lists
}

registrar_param_errors contains $"teams.{name}.{key} must be a list of {type}s" if {
	some name, spec in input.params.teams
	some key in lists
	type := object.get({"uids": "number"}, key, "string")
	list := spec[key]
	list != [item | some item in list; type_name(item) == type]
}

has_any(spec, key) if spec[key][0]

registrar_reads_token if {
	some spec in input.params.teams
	some key in ["roles", "policies"]
	has_any(spec, key)
}

# ---- Indexes
# These read only parameters, so registrar computes them once, and a service costs the same however many teams there are.

team_names := object.keys(input.params.teams)

teams_listing[key][value] contains name if {
	some name, spec in input.params.teams
	some key, list in spec
	key != "names"
	some value in list
}

# Consul finds a service by its name in any case.
patterns := [{"team": name, "text": text, "outline": outline_of(split(text, "*"))} |
	some name, spec in input.params.teams
	some pattern in spec.names
	text := lower(pattern)
]

# The outline of a*b*c is a*c. A pattern with no * or one is its own outline.
outline_of(parts) := parts[0] if {
	count(parts) == 1
} else := concat("*", [parts[0], parts[count(parts) - 1]])

# Plain OPA would evaluate an object rule again for each outline that is looked up.
# regal ignore:prefer-set-or-object-rule
patterns_by_outline := {outline: alike |
	some outline in {pattern.outline | some pattern in patterns}
	alike := [pattern | some pattern in patterns; pattern.outline == outline]
}

# How many characters an outline has before its * and after it.
end_lengths contains [count(start), count(end)] if {
	some outline, _ in patterns_by_outline
	[start, end] := split(outline, "*")
}

# ---- Whose it is

# What is known of the submitter, under the names of a team's lists.
evidence contains ["sources", input.source.name]

evidence contains ["roles", role] if some role in input.caller.token.roles

evidence contains ["policies", name] if some name in input.caller.token.policies

evidence contains ["uids", input.caller.uid]

evidence contains ["certificates", name] if {
	certificate := input.caller.certificate
	some name in array.flatten([certificate.name, certificate.dns_names, certificate.uris])
}

# An audit, a Nomad job before it runs, and a record of the first release have no caller.
is_unrecorded if {
	input.source.kind in {"gateway", "catalog"}
	not input.caller
}

# A sidecar belongs to whoever has its parent's name.
owned_name := trim_suffix(input.service.name, "-sidecar-proxy") if {
	input.service.kind == "connect-proxy"
} else := input.service.name

owners_of(name) := {pattern.team |
	text := lower(name)
	some outline in outlines_matching(text)
	some pattern in patterns_by_outline[outline]
	matches_within(pattern, text)
}

outlines_matching(text) := {text} | {concat("*", [substring(text, 0, start), substring(text, length - end, -1)]) |
	length := count(text)
	some [start, end] in end_lengths
	start + end <= length
}

# For a text that matches the pattern's outline.
matches_within(pattern, text) if {
	pattern.text == pattern.outline
} else if {
	std.matches(pattern.text, text)
}

owners := owners_of(input.service.name) | owners_of(owned_name)

# The teams that the submitter may act for. An unknown one may act for any.
candidates := team_names if {
	is_unrecorded
} else := union({teams_listing[key][value] | some [key, value] in evidence})

# Among several teams the name decides. What the service says in its meta never does,
# but for an unknown submitter's name that several teams have.
team := input.service.meta.team if {
	is_unrecorded
	input.service.meta.team in owners
} else := min(candidates & owners) if {
	count(candidates & owners) > 0
} else := min(candidates) if {
	not is_unrecorded
	count(candidates) == 1
} else := owned_name if {
	owned_name in candidates
}

# Without meta.team, routes holds a host in the name of the service, or of a proxy's destination.
holder_names contains owned_name

holder_names contains input.service.proxy.destination_service_name

namesakes := holder_names & team_names

default stamp := ""

# A service of no team that is named as a team must not pass for that team, even if it is exempt.
stamp := team if {
	team
} else := $"{std.no_team_prefix}{min(namesakes)}" if {
	count(namesakes) > 0
}

set.meta.team := stamp if stamp != ""

set.meta.team := null if {
	stamp == ""
	input.service.meta.team
}

registrar_edits_exempt := true

# ---- What it may do

# This names no team, so that it is the same for every submitter and in the catalog.
unowned := $`name "{input.service.name}" is no team's; use one of your team's names, or have it added to them`

deny contains unowned if {
	input.params.unknown == "deny"
	count(owners) == 0
}

deny contains unowned if {
	input.params.unknown == "allow"
	count(owners) == 0
	not is_unrecorded
	count(candidates) > 0
}

deny contains $`name "{input.service.name}" is not one of team {team}'s; use one that matches {concat(", ", input.params.teams[team].names)}` if {
	count(owners) > 0
	team
	not team in owners
}

deny contains $`name "{input.service.name}" belongs to team {min(owners)}; choose another, or register it as that team` if {
	count(owners) > 0
	not team
}

deny contains $"{submitter} is of no team; {remedy}" if {
	input.params.unknown == "deny"
	count(candidates) == 0
}

deny contains $`name "{owned_name}" is that of a team; choose another, or register it as that team` if {
	input.params.unknown == "allow"
	input.params.teams[owned_name]
	count(owners) == 0
	not team
}

# A proxy gets the mesh's traffic for its destination, whatever its own name is.
deny contains $`the proxy's destination "{destination}" belongs to team {min(holders)}; choose another, or register it as that team` if {
	destination := input.service.proxy.destination_service_name
	destination != owned_name # which is judged above
	holders := owners_of(destination)
	count(holders) > 0
	count(holders & acting_for) == 0
}

submitter := "the caller" if {
	input.caller
} else := $`source "{input.source.name}"`

default remedy := "add it to a team's sources"

remedy := "use a team's token, certificate or user, or have it added to a team" if input.caller

acting_for := owners if {
	is_unrecorded
} else := candidates

# ---- What neither an exemption nor ratchet allows

registrar_firm_deny contains $`id "{input.previous.id}" belongs to team {holder}; choose another` if {
	holder := input.previous.meta.team
	input.params.teams[holder]
	not holder in candidates
	not corrects_stamp
}

# A later hook may have undone the stamp.
registrar_firm_deny contains $`meta.team is "{stamped}", which is not its submitter's team; let no hook after this one set it` if {
	not is_unrecorded
	stamped := object.get(input.service.meta, "team", "")
	not stamped in candidates
	stamped != stamp
}

# What was registered before this policy came in has a meta.team of its own choosing. That must not keep
# the very same instance from being registered again: by a submitter of no team, or by the team that has its name.
corrects_stamp if {
	is_same_instance
	count(candidates) == 0
}

corrects_stamp if {
	is_same_instance
	team in owners
	not input.previous.meta.team in owners
}

is_same_instance if {
	input.previous.name == input.service.name
	input.previous.address == input.service.address
	input.service.port in {input.previous.port, 0} # the agent gives a sidecar its port
}
