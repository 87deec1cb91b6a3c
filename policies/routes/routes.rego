# Tags for Traefik and Fabio that work, and that take or break no other service's route.
package registrar.routes

import data.registrar.lib.routes.canary
import data.registrar.lib.routes.fabio
import data.registrar.lib.routes.reach
import data.registrar.lib.routes.traefik
import data.registrar.lib.std

defaults := {
	"traefik_version": 3,
	"default_rule_syntax": "v3",
	"traefik_prefix": "traefik",
	"exposed_by_default": true,
	"connect_by_default": false,
	"extra_options": [],
	"fabio_prefix": "urlprefix-",
	"hosts": {},
	"shared": [],
}

registrar_param_errors contains "traefik_version must be 2 or 3" if not input.params.traefik_version in {2, 3}

registrar_param_errors contains `default_rule_syntax must be "v2" or "v3"` if not input.params.default_rule_syntax in {"v2", "v3"}

registrar_param_errors contains $"hosts.{team} must be a list of patterns" if {
	some team, patterns in input.params.hosts
	not is_array(patterns)
}

registrar_param_errors contains $"hosts.{message}" if {
	some message in std.not_strings(input.params.hosts, object.keys(input.params.hosts))
}

registrar_param_errors contains message if {
	some message in std.not_strings(input.params, ["extra_options", "shared"])
}

registrar_param_errors contains $`extra_options: write "{pattern}" in lower case, and without "{traefik.prefix}"` if {
	some pattern in input.params.extra_options
	is_string(pattern)
	pattern != trim_prefix(lower(pattern), traefik.prefix)
}

registrar_param_errors contains "write traefik_prefix without the dot at its end" if endswith(input.params.traefik_prefix, ".")

deny contains fault if some fault in traefik.faults

deny contains fault if some fault in canary.faults

deny contains fault if {
	fabio.is_used
	some fault in fabio.faults
}

deny contains $"team {team} may not serve {host_in_words(route.host)}; name one of its own, which are {concat(", ", patterns)}" if {
	patterns := input.params.hosts[team]
	some route in served
	not is_within(route, patterns)
	count(teams_with(route)) == 0
}

deny contains $"{router.title} matches any host and raises its priority, so it takes other teams' requests; {advice}" if {
	is_unbound
	some router, found in traefik.reached
	traefik.is_raised(router)
	some route in found
	reach.is_for_any_host(route, traefik.syntax_of(router))
	not is_shared(key_of(route))
	advice := "name each host, remove the priority, or list the team in hosts"
}

warn contains doubt if some doubt in traefik.doubts

warn contains doubt if some doubt in canary.doubts

warn contains doubt if {
	fabio.is_used
	some doubt in fabio.doubts
}

warn contains $`a router matches {host_in_words(route.host)}, so it may take other teams' requests; name each host, or list it in hosts` if {
	is_unbound
	some router, found in traefik.reached
	some route in found
	is_open(route)
	not traefik.takes_connections(router, route)
	not traefik.is_last_resort(router)
}

warn contains $`a Fabio route matches {host_in_words(host)}, so it may take other teams' requests; name each host, or list it in hosts` if {
	fabio.is_used
	is_unbound
	some host in fabio.host_patterns
}

team := input.service.meta.team if input.service.meta.team != ""

host_holder := team if {
	team
} else := traefik.service_name

served := traefik.routes | fabio.routes

# This does not name the service's own team, so that it is the same where that is not known.
# It is not firm, since a service that has the host already must be able to restart under ratchet.
registrar_unwaivable_deny contains $"the service may not serve {host_in_words(route.host)}, which belongs to team {min(teams)}; name one of its own team's" if {
	input.params.hosts != {}
	some route in served
	not is_within(route, own_hosts)
	teams := teams_with(route)
	count(teams) > 0
}

own_hosts := [] if {
	not team
} else := [] if {
	startswith(team, std.no_team_prefix)
} else := object.get(input.params.hosts, team, [])

# A team that may serve any host does not own them all.
teams_with(route) := {name |
	host := lower(route.host)
	some length in ending_lengths
	length <= count(host)
	some [name, pattern] in patterns_by_ending[substring(host, count(host) - length, -1)]
	is_within(route, [pattern])
}

# Each team's patterns by what follows their last star, so that a host is tried only on those that it ends like.
patterns_by_ending[ending] contains [name, pattern] if {
	some name, patterns in input.params.hosts
	some pattern in patterns
	pattern != "*"
	ending := regex.replace(lower(pattern), `(?s)^.*\*`, "")
}

ending_lengths contains count(ending) if some ending, _ in patterns_by_ending

host_in_words(host) := "every host" if {
	host == "*"
} else := $`the host "{host}"`

# An expression may match more than it seems to, so it must be listed as it is written.
is_within(route, patterns) if route.host in patterns

is_within(route, patterns) if {
	not route.is_expression
	some pattern in patterns
	std.matches(lower(pattern), route.host)
}

# The service has a team, and that has no entry in hosts. One with an entry has been given these hosts, or is denied them.
is_unbound if {
	team
	not input.params.hosts[team]
}

is_open(route) if route.is_expression

is_open(route) if contains(route.host, "*")

# ---- Claims

wanted contains {"key": name, "holder": holder} if {
	holder := traefik.service_name
	some name in traefik.names
}

wanted contains {"key": key, "holder": host_holder} if some key in (traefik.entry_points | fabio.ports)

# A router that takes all of one entry point cannot stand beside one that takes all of each.
wanted contains claim if {
	some key in traefik.entry_points
	not endswith(key, " *")
	claim := object.union(implied_by(key), {"key": $"{split(key, " ")[0]} entry point *", "partial": "entry-point"})
}

# A route on some entry points has its key there, and so a part of the key that stands for all of them.
wanted contains claim if {
	some route in served
	key := key_of(route)
	some claim in own_claims(key, entry_points_of(route, key))
}

# A route takes requests from those above it. The services of no team may nest theirs, as a site and its API do.
wanted contains object.union(base, part) if {
	is_unbound
	some route in served
	route.path != "/"
	base := implied_by(key_of(route))
	steps := array.slice(split(trim_right(route.path, "/"), "/"), 0, most_steps + 1)
	some depth, _ in array.slice(steps, 1, count(steps))
	key := $"host {route.host}{concat("/", array.slice(steps, 0, depth + 1))}"
	key != "host *" # that route is for what no other takes
	some part in parts_above(key, entry_points_of(route, key))
}

own_claims(key, names) := {{"key": key, "holder": host_holder}} if {
	names == set()
} else := {{"key": key, "holder": host_holder, "partial": "entry-point"}} | {object.union(base, {"key": $"{key} on {name}"}) |
	base := implied_by(key)
	some name in names
}

parts_above(key, names) := {{"key": key, "partial": "path"}} if {
	names == set()
} else := {{"key": key, "partial": "entry-point path"}} | {{"key": $"{key} on {name}", "partial": "path"} | some name in names}

# A key within limits.claim_size's default has no more. The work grows with the square of the steps.
most_steps := 256

key_of(route) := $"host {route.host}{trim_right(route.path, "/")}"

# A holder that has a route's own key keeps the route, whoever has the keys that follow from it.
implied_by(key) := {"holder": host_holder, "implied_by": key} if {
	not is_shared(key)
} else := {"holder": host_holder}

is_shared(key) if {
	input.params.shared != []
	regex.match(shared_keys, key)
}

shared_keys := std.expression_for(input.params.shared)

# Those on which a route claims a key, or none for all. A service with many routes claims each on all, which keeps it within the limit on claims.
entry_points_of(route, key) := route.entry_points if {
	has_few_routes
	not is_shared(key)
} else := set()

has_few_routes if count(served) <= 16

registrar_claims := wanted if {
	input.params.shared == []
} else := {claim | some claim in wanted; not is_shared(claim.key)}
