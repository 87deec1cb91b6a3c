# Helpers for the library, and for any policy: import data.registrar.lib.std
package registrar.lib.std

# In a pattern, * stands for any text and everything else for itself.
matches(pattern, text) if {
	startswith(text, split(pattern, "*")[0]) # most fail here, which is far cheaper
	_ends_as(split(pattern, "*"), text)
}

# The text starts with the first of the pieces. Only several stars need an expression, which is costly to compile.
_ends_as(pieces, text) if pieces == [text]

_ends_as(pieces, text) if {
	[start, end] := pieces
	endswith(trim_prefix(text, start), end)
}

_ends_as(pieces, text) if {
	count(pieces) > 2
	regex.match(expression_for([concat("*", pieces)]), text)
}

# One regular expression for what any of the patterns matches. Put it in a rule of its own, which is computed once.
expression_for(patterns) := `[^\s\S]` if {
	count(patterns) == 0
} else := $"(?s)^(?:{concat("|", alternatives)})$" if {
	alternatives := [replace(regex.replace(pattern, `[\\.+?()|\[\]{}^$]`, `\$0`), "*", ".*") | some pattern in patterns]
}

matches_any(patterns, text) if {
	some pattern in patterns
	matches(pattern, text)
}

# Undefined, rather than an error, for text that is no duration.
nanoseconds(text) := time.parse_duration_ns(text) if {
	regex.match(`^[-+]?(0|((\d+\.?\d*|\.\d+)(ns|us|µs|μs|ms|s|m|h))+)$`, text)
}

# A complaint for each of the named lists and objects that holds anything but strings.
not_strings(params, names) := {$"{name} must hold only strings" |
	some name in names
	some item in params[name]
	not is_string(item)
}

# What ownership puts before a team's name in the meta.team of a service that only has that name.
no_team_prefix := "none:"

bracketed(host) := $"[{host}]" if {
	contains(host, ":")
} else := host

# A check's target as the text before the host, the host, and the rest.
target_parts(c) := array.slice(match, 1, 4) if {
	c.type in {"http", "tcp", "udp", "grpc", "h2ping"}
	some match in regex.find_all_string_submatch_n(`^((?i:https?)://(?:[^/?#]*@)?)?(\[[^\]]*\]|[^:/?#]*)(.*)$`, c[c.type], 1)
}

target_host(c) := "localhost" if {
	target_parts(c)[1] == ""
} else := trim(target_parts(c)[1], "[]")

with_target_host(c, host) := concat("", [target_parts(c)[0], bracketed(host), target_parts(c)[2]])
