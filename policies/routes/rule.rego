# Traefik's rules, such as Host(`a`) && (Path(`/b`) || !Method(`GET`)).
package registrar.lib.routes.rule

import data.registrar.lib.std

# The matchers of each protocol and syntax, with the least and the most arguments of each.
matchers := {
	"http": {
		"2": {
			"ClientIP": [1, 999], "Headers": [2, 2], "HeadersRegexp": [2, 2], "Host": [1, 999], "HostHeader": [1, 999],
			"HostRegexp": [1, 999], "Method": [1, 999], "Path": [1, 999], "PathPrefix": [1, 999], "Query": [1, 999],
		},
		"3": {
			"ClientIP": [1, 1], "Header": [2, 2], "HeaderRegexp": [2, 2], "Host": [1, 1], "HostRegexp": [1, 1], "Method": [1, 1],
			"Path": [1, 1], "PathPrefix": [1, 1], "PathRegexp": [1, 1], "Query": [1, 2], "QueryRegexp": [1, 2],
		},
	},
	"tcp": {
		"2": {"ALPN": [1, 999], "ClientIP": [1, 999], "HostSNI": [1, 999], "HostSNIRegexp": [1, 999]},
		"3": {"ALPN": [1, 1], "ClientIP": [1, 1], "HostSNI": [1, 1], "HostSNIRegexp": [1, 1]},
	},
}

host_matchers := {"host", "hostheader", "hostsni"}

host_expressions := {"hostregexp", "hostsniregexp"}

path_matchers := {"path", "pathprefix", "pathregexp"}

quoted := `"(?:[^"\\\n]|\\[abfnrtv\\"xuU0-7])*"|\x60[^\x60]*\x60`

call_pattern := $`([A-Za-z]+)\s*\(\s*((?:{quoted})\s*(?:,\s*(?:{quoted})\s*)*,?\s*)?\)`

# A rule as its calls, and the text before, between and after them. Its shape has an x for each call.
parse(text) := {"calls": calls, "gaps": gaps, "shape": shape, "is_conjunction": is_conjunction} if {
	calls := [{"written": match[1], "name": lower(match[1]), "args": arguments(match[2]), "literals": match[2]} |
		some match in regex.find_all_string_submatch_n(call_pattern, text, -1)
	]
	gaps := regex.split(call_pattern, text)
	shape := concat("x", gaps)
	is_conjunction := regex.match(`^ *x( *&& *x)* *$`, shape)
}

# The calls of each alternative, for a rule of the form (a && b) || (c && d), or a && (b || c). Undefined for any other.
alternatives(parsed) := [array.slice(parsed.calls, start, array.concat(starts, [count(parsed.calls)])[i + 1]) | some i, start in starts] if {
	regex.match(`^(x(&&x)*|\(x(&&x)*\))(\|\|(x(&&x)*|\(x(&&x)*\)))*$`, replace(parsed.shape, " ", ""))
	starts := array.concat([0], [i | some i, gap in parsed.gaps; contains(gap, "||")])
} else := [[parsed.calls[0], call] | some call in array.slice(parsed.calls, 1, count(parsed.calls))] if {
	regex.match(`^x&&\(x(\|\|x)*\)$`, replace(parsed.shape, " ", ""))
}

arguments(text) := [unquoted(literal) | some literal in regex.find_n(quoted, text, -1)]

unquoted(literal) := replace(trim(literal, "`"), "\r", "") if {
	startswith(literal, "`") # as in Go, which drops a carriage return
} else := json.unmarshal(literal) if {
	json.is_valid(literal)
} else := substring(literal, 1, count(literal) - 2)

# An escape such as \x62 is left as it is written, so nothing is known of what its call matches.
is_opaque(call) if {
	contains(call.literals, `"`)
	some literal in regex.find_n(quoted, call.literals, -1)
	regex.match(`(?s)^".*\\`, literal)
	not json.is_valid(literal)
}

# Why Traefik would not take a rule.
faults(parsed, protocol, syntax) := {fault |
	some call in parsed.calls
	some fault in call_faults(call, matchers[protocol][syntax], syntax)
} if {
	is_well_formed(parsed)
} else := {"it is malformed; write calls such as Host(`example.com`), with backticks, and join them with && or ||"}

is_well_formed(parsed) := false if {
	contains(concat("", parsed.gaps), "x")
} else if {
	parsed.is_conjunction
} else if {
	regex.match(`^(\s|[()!]|&&|\|\||x)*$`, parsed.shape)
	not regex.match(`[x)][ \t\r]*\n\s*\S`, parsed.shape) # as in Go, a line may end only after an operator
	simplified(parsed, ["U" | some _ in parsed.calls]) == "U"
}

call_faults(call, known, syntax) := argument_faults(call, known[call.written], syntax) if {
	known[call.written]
} else := argument_faults(call, bounds, syntax) if {
	some name, bounds in known
	lower(name) == call.name
	call.written in {name, lower(name), upper(name), concat("", [substring(name, 0, 1), lower(substring(name, 1, -1))])}
} else := {$"Traefik {syntax} has no matcher {call.written}; use one of {concat(", ", object.keys(known))}"}

argument_faults(call, bounds, syntax) := {$"{call.written} has too few arguments; give it {bounds[0]}"} if {
	count(call.args) < bounds[0]
} else := {$"{call.written} has too many arguments for Traefik {syntax}; write a call for each, and join them with ||"} if {
	count(call.args) > bounds[1]
} else := {$"{call.written} lacks a value; write name=value"} if {
	[call.name, syntax] == ["query", "2"]
	count([arg | some arg in call.args; not contains(arg, "=")]) % 2 == 1
} else := {$`{call.written}: "{arg}" {fault}` |
	some i, arg in call.args
	fault := argument_fault(call.name, i, arg, syntax)
}

argument_fault(name, i, arg, syntax) := "is empty; remove the call" if {
	arg == ""
} else := "must start with /" if {
	name in {"path", "pathprefix"}
	not startswith(arg, "/")
} else := "is not ASCII; write it in Punycode" if {
	name in (host_matchers | host_expressions)
	regex.match(`[^\x00-\x7f]`, arg)
} else := "has a wildcard; use HostSNIRegexp" if {
	[name, syntax] == ["hostsni", "2"]
	contains(arg, "*")
	arg != "*"
} else := "is no address or network; write one such as 10.0.0.0/8" if {
	name == "clientip"
	not std.is_ip(arg)
	not net.cidr_is_valid(arg)
} else := "is no regular expression; mend it" if {
	[name, i, syntax] in expressions
	not regex.is_valid(arg)
} else := "has a malformed variable; write {name} or {name:expression}" if {
	is_template(name, arg, syntax)
	not is_sound_template(arg)
}

# The old syntax has variables, as in /users/{id:[0-9]+}.
is_template(name, arg, "2") if {
	name in {"hostregexp", "hostsniregexp", "path", "pathprefix"}
	regex.match(`[{}]`, arg)
}

variable := `\{([^{}:]+)(?::((?:[^{}]|\{[^{}]*\})+))?\}`

is_sound_template(arg) if {
	not regex.match(`[{}]`, regex.replace(arg, variable, ""))
	every match in regex.find_all_string_submatch_n(variable, arg, -1) {
		regex.is_valid(match[2])
	}
}

# What Traefik takes, and no ordinary request matches.
doubts(parsed, syntax) := {$`{call.written}: "{arg}" {doubt}` |
	some call in parsed.calls
	some arg in call.args
	regex.match(`[{*:/, ?]`, trim_prefix(arg, "/")) # most end here
	doubt := argument_doubt(call.name, arg, syntax)
}

argument_doubt(name, arg, syntax) := "has a variable, which only the old syntax knows; write a regular expression" if {
	syntax == "3"
	name in (host_expressions | path_matchers)
	regex.match(`(^|[^\\pPx])\{[A-Za-z_]\w*[:}]`, arg)
} else := "is more than a host's name; write one name, without a scheme, a port or a path" if {
	name in host_matchers
	regex.match(`[{:/, ?]`, arg)
	not std.is_ip(arg)
} else := "has a * that is no wildcard here; write a regular expression" if {
	name in (host_matchers | {"path", "pathprefix"})
	contains(arg, "*")
	not is_template(name, arg, syntax)
	not is_wildcard(name, arg, syntax)
}

is_wildcard("hostsni", "*", _)

is_wildcard(name, arg, "3") if {
	name in host_matchers
	regex.match(`^\*\*?(\.[^*]+)?$`, arg)
}

# The matcher, the place and the syntax of each argument that is a regular expression.
expressions := {
	["headerregexp", 1, "3"], ["headersregexp", 1, "2"], ["hostregexp", 0, "3"],
	["hostsniregexp", 0, "3"], ["pathregexp", 0, "3"], ["queryregexp", 1, "3"],
}

# What is left of a rule whose calls have these values: T, F, U, or a placeholder such as <1>.
# It is longer than a letter if the rule is malformed, or depends on a placeholder.
simplified(parsed, values) := solved(text) if {
	ends := array.concat(values, [")"])
	written := concat("", [concat("", [gap, ends[i]]) | some i, gap in parsed.gaps])
	text := strings.replace_n({"&&": "&", "||": "|", "!!": ""}, regex.replace($"({written}", `\s`, ""))
}

# Rego has no recursion, so this takes sixteen levels of parentheses.
solved(text) := reduced_4(reduced_4(reduced_4(reduced_4(text))))

reduced_4(text) := text if {
	count(text) == 1
} else := reduced(reduced(reduced(reduced(text))))

# One level: first !, then &&, then || with its parentheses.
reduced(text) := text if {
	count(text) == 1
} else := regex.replace(maybe, `\(F(\|F)*\)`, "F") if {
	negated := strings.replace_n({"!T": "F", "!F": "T", "!U": "U"}, text)
	all_true := regex.replace(regex.replace(negated, `(([TU]|!?<\d+>)&)*F(&([TFU]|!?<\d+>))*`, "F"), `T(&T)+`, "T")
	joined := regex.replace(all_true, `(T&)*U(&[TU])*`, "U")
	maybe := regex.replace(regex.replace(joined, `\(([FU]\|)*T(\|[TFU])*\)`, "T"), `\((F\|)*U(\|[FU])*\)`, "U")
}
