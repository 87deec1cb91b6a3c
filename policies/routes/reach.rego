# The requests that a rule of Traefik's can match, as hosts and the starts of paths. It errs toward more.
#
# The hosts and paths that a rule names divide all requests into classes: a request goes with its own host, or else
# with a pattern that matches it, or else with *; and with the longest path that starts its own. For a class, a call
# is True or False only if it is so for every request, and otherwise Unknown. The rule reaches a class unless it is False.
package registrar.lib.routes.reach

import data.registrar.lib.routes.rule

# The host * is any that the rule does not name, and the path / is all of a host.
routes(parsed, syntax) := {route_of(host, "/") |
	# Traefik may take a rule that the policy cannot read, and an exemption may let it in.
	some host in (hosts_in([condition_of(call, syntax) | some call in parsed.calls]) | hidden_hosts(parsed))
} if {
	not rule.is_well_formed(parsed)
} else := routes_of_all([condition_of(call, syntax) | some call in parsed.calls]) if {
	parsed.is_conjunction
} else := widest({route | some term in terms; some route in routes_of_all(term)}) if {
	# Alternatives that each name a host are taken apart, which is the least work.
	terms := [[condition_of(call, syntax) | some call in calls] | some calls in rule.alternatives(parsed)]
	count(terms) > 0
	every term in terms {
		only_host(term)
	}
} else := routes_of(parsed, [condition_of(call, syntax) | some call in parsed.calls])

# The usual rule is a host's name, perhaps with a plain path, or several such alternatives. This is undefined for any other.
usual_routes(text) := widest({{"host": trim_suffix(lower(host), "."), "path": $"/{path}", "is_expression": false} |
	some [_, host, path] in regex.find_all_string_submatch_n(usual_term, text, -1)
}) if {
	regex.match(usual_rule, text)
}

usual_term := `Host\(\x60([\w.-]+)\x60\)(?: *&& *Path(?:Prefix)?\(\x60/([\w./-]*)\x60\))?`

usual_rule := $`^{usual_term}( *\|\| *{usual_term})*$`

# The routes of conditions that must all hold. Then the paths are the same for each host.
routes_of_all(conditions) := {route_of(host, path) |
	paths := paths_of_all([condition | some condition in conditions; condition.paths])
	some host in candidates(conditions)
	not "F" in [host_value(condition, host) | some condition in conditions]
	some path in paths
}

candidates(conditions) := {only_host(conditions)} if {
	only_host(conditions)
} else := hosts_in(conditions) | {any_host}

paths_of_all(conditions) := {"/"} if {
	not "F" in path_values(conditions, "/")
} else := {start | some start in starts_in(conditions); not "F" in path_values(conditions, start)}

# The routes of any rule. The host is put in first, and OPA tries the paths only once for all hosts that leave the same formula.
routes_of(parsed, conditions) := {route_of(host, path) |
	on_paths := {placeholder(i): condition | some i, condition in conditions; condition.paths}
	some host in (hosts_in(conditions) | {any_host})
	values := [value_for(i, condition, host) | some i, condition in conditions]
	some path in paths_reached(rule.simplified(parsed, values), on_paths)
}

placeholder(i) := $"<{i}>"

value_for(i, condition, host) := placeholder(i) if {
	condition.paths
} else := host_value(condition, host)

paths_reached(formula, on_paths) := {"/"} if {
	may_match(formula, on_paths, "/")
} else := {start | some start in starts_in(on_paths); may_match(formula, on_paths, start)}

may_match(formula, on_paths, path) if rule.solved(strings.replace_n(path_values(on_paths, path), formula)) != "F"

hosts_in(conditions) := {host | some condition in conditions; some host in condition.hosts}

starts_in(conditions) := {path.start | some condition in conditions; some path in condition.paths}

route_of(host, path) := {"host": host.name, "path": path, "is_expression": host.kind == "expression"}

# All of a host stands for its paths.
widest(found) := found if {
	count(found) == 1
} else := found - {route | some route in found; route.path != "/"; object.union(route, {"path": "/"}) in found}

any_host := {"name": "*", "kind": "wildcard"}

# Whether a route is tied to no domain. An expression is tried on names that nobody can have.
is_for_any_host(route, _) if route.host in {"*", "**"}

is_for_any_host(route, "3") if {
	route.is_expression
	regex.is_valid(route.host)
	some name in nobodys_hosts
	regex.match(route.host, name)
}

is_for_any_host(route, "2") if {
	route.is_expression
	some match in regex.find_all_string_submatch_n(`^\{\w+:(.+)\}$`, route.host, 1)
	regex.is_valid(match[1])
	some name in nobodys_hosts
	regex.match($"^(?:{match[1]})$", name)
}

nobodys_hosts := ["any.invalid", "www.any.invalid"]

# The one host that the first condition names.
only_host(conditions) := only if {
	[only] := conditions[0].hosts
	only.kind == "name"
}

# Traefik reads comments as Go does, even within a call.
hidden_hosts(parsed) := {any_host | regex.match(`/\*|(^|[^:])//`, parsed.shape)}

# What a call asks of the host or the path. It is empty for a call about anything else.
condition_of(call, syntax) := {} if {
	rule.is_opaque(call)
} else := {"hosts": [host_of(arg) | some arg in call.args]} if {
	call.name in rule.host_matchers
} else := {"hosts": [{"name": arg, "kind": "expression", "syntax": syntax} | some arg in call.args]} if {
	call.name in rule.host_expressions
} else := {"paths": [path_of(call.name, arg, syntax) | some arg in call.args]} if {
	call.name in rule.path_matchers
} else := {}

host_of(arg) := {"name": trim_suffix(lower(arg), "."), "kind": "wildcard"} if {
	contains(arg, "*")
} else := {"name": trim_suffix(lower(arg), "."), "kind": "name"}

path_of(name, arg, syntax) := {"start": start_of_expression(arg), "kind": "pattern"} if {
	name == "pathregexp"
} else := {"start": split(arg, "{")[0], "kind": "pattern"} if {
	rule.is_template(name, arg, syntax)
} else := {"start": arg, "kind": name}

# The text with which every match of an anchored expression starts. A quantifier takes back the character before it.
start_of_expression(text) := regex.replace(match[1], `.[?*{]$`, "") if {
	not has_alternatives(text)
	some match in regex.find_all_string_submatch_n(`^\^(/[\w/-]+[?*{]?)`, text, 1)
} else := "/"

# It is so unless each | is seen to be in a group.
has_alternatives(text) if {
	contains(text, "|")
	not regex.match(`^([^|()\[\\]|\\[^Q]|\[[\w^/.-]+\]|\(([^()\[\\]|\\[^Q]|\[[\w^/.-]+\])*\))*$`, text)
}

# A call with several arguments matches if any does.
host_value(condition, host) := either({host_truth(wanted, host) | some wanted in condition.hosts}) if {
	condition.hosts
} else := "U"

path_values(conditions, path) := {key: either({path_truth(wanted, path) | some wanted in condition.paths}) | some key, condition in conditions}

either(values) := "T" if {
	"T" in values
} else := "U" if {
	"U" in values
} else := "F"

host_truth(wanted, host) := "T" if {
	wanted.kind == "name"
	wanted == host
} else := "U" if {
	wanted.kind != "name"
	may_include(wanted, host)
}

may_include(_, host) if {
	host.kind != "name"
	host != any_host
}

may_include(pattern, host) if {
	pattern.kind == "wildcard"
	endswith(host.name, regex.replace(pattern.name, `^.*\*`, ""))
}

may_include(pattern, host) if {
	pattern.kind == "expression"
	host.kind == "name"
	not excludes(pattern, host.name)
}

# Traefik also tries an expression on the host's CNAME, which is empty unless it flattens those.
# One that also matches any other name stands for every host as it is.
may_include(pattern, host) if {
	pattern.syntax == "3"
	host == any_host
	regex.is_valid(pattern.name)
	regex.match(pattern.name, "")
	not regex.match(pattern.name, "any.invalid")
}

excludes(expression, name) if {
	expression.syntax == "3"
	regex.is_valid(expression.name)
	every text in [name, $"{name}.", ""] {
		not regex.match(expression.name, text)
	}
}

excludes(expression, name) if {
	expression.syntax == "2"
	not endswith(name, trim_suffix(lower(regex.replace(expression.name, `(?s)^.*\}`, "")), "."))
	not contains(regex.replace(expression.name, `(?s)^.*\}`, ""), ":")
}

path_truth(wanted, path) := "U" if {
	wanted.kind == "path"
	wanted.start == path
} else := {"pathprefix": "T", "pattern": "U"}[wanted.kind] if {
	startswith(path, wanted.start)
}
