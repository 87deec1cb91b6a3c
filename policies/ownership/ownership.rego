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

registered_team := input.previous.meta.team if {
	input.previous
} else := input.service.meta.team

stamped_teams := {name | some name in [registered_team]; input.params.teams[name]}

# Without a caller, a service is its stamp's, or else the team's that has its name.
candidates := stamped_teams if {
	is_unrecorded
	count(stamped_teams) > 0
} else := owners if {
	is_unrecorded
} else := {name |
	some name, spec in input.params.teams
	some [key, value] in evidence
	value in spec[key]
}

# A sidecar belongs to whoever has its parent's name.
owned_name := trim_suffix(input.service.name, "-sidecar-proxy") if {
	input.service.kind == "connect-proxy"
} else := input.service.name

# Consul finds a service by its name in any case.
owners_of(names) := {name |
	some name, spec in input.params.teams
	some pattern in spec.names
	some candidate in names
	std.matches(lower(pattern), lower(candidate))
}

owners := owners_of({input.service.name, owned_name})

# A submitter that is of several teams acts for the one that has the name.
team := min(candidates & owners) if {
	count(candidates & owners) > 0
} else := min(candidates)

set.meta.team := team

set.meta.team := null if {
	not is_unrecorded
	not team
	input.service.meta.team
}

# ---- What it may do

deny contains $`name "{input.service.name}" is not one of team {team}'s; use one that matches {concat(", ", input.params.teams[team].names)}` if {
	not team in owners
	team
}

deny contains $"{submitter} is of no team; {remedy}" if {
	not team
	input.params.unknown == "deny"
}

submitter := "the service" if {
	is_unrecorded
} else := "the caller" if {
	input.caller
} else := $`source "{input.source.name}"`

remedy := $"register it as one of {concat(", ", object.keys(input.params.teams))}, under one of that team's names" if {
	is_unrecorded
} else := "use a team's token, certificate or user, or have it added to a team" if {
	input.caller
} else := "add it to a team's sources"

deny contains $`name "{input.service.name}" belongs to team {min(owners)}; choose another, or register it as that team` if {
	not team
	input.params.unknown == "allow"
	count(owners) > 0
}

# Where there is no team, routes holds a host in the service's name, which must not pass for a team's.
deny contains $`name "{owned_name}" is that of a team; choose another, or register it as that team` if {
	not team
	input.params.unknown == "allow"
	input.params.teams[owned_name]
	count(owners) == 0
}

# A proxy gets the mesh's traffic for its destination, whatever its own name is.
deny contains $`the proxy's destination "{destination}" belongs to team {min(holders)}; choose another, or register it as that team` if {
	destination := input.service.proxy.destination_service_name
	destination != owned_name # which is judged above
	holders := owners_of({destination})
	count(holders) > 0
	count(holders & candidates) == 0
}

deny contains $`id "{input.previous.id}" belongs to team {holder}; choose another` if {
	not is_unrecorded
	holder := input.previous.meta.team
	input.params.teams[holder]
	not holder in candidates
}

# A later hook may have undone the stamp.
deny contains $`meta.team is "{stamped}", which is not its submitter's team; let no hook after this one set it` if {
	not is_unrecorded
	stamped := object.get(input.service.meta, "team", "")
	not stamped in candidates
	[stamped, count(candidates)] != ["", 0]
}
