# Tags that do not decode, for which Traefik skips the whole instance.
package registrar.lib.routes.traefik

import data.registrar.lib.routes.options
import data.registrar.lib.std

faults contains fault if some fault in bad_tags

bad_tags contains $`tag "{prefix}{key}" {fault}, so Traefik skips the whole instance` if {
	some key, value in unusual_labels
	fault := label_fault(lower(key), value)
}

unusual_labels := object.remove(labels, usual_labels)

# Most labels need no closer look: they set an option that takes any text, or are enable=true.
usual_labels := {"enable" | labels.enable == "true"} | {label |
	some [label, group, spelling, option, _] in entries
	text_options[group][option]
	spelling != ""
}

text_options[group][option] if {
	some group, types in option_types
	some option, "text" in types
	not contains(option, "[")
}

option_types := object.union(options.since_2, options.since_3) if {
	version == "3"
} else := options.since_2

is_decoded(key) if strings.any_prefix_match(key, ["enable", "consulcatalog."])

is_decoded(key) if {
	is_exposed
	strings.any_prefix_match(key, ["http", "tcp", "udp", "tls.stores"])
}

# Traefik neither uses these nor objects to them.
is_passed_over(key) if regex.match(`^\w+\.services\.[^.]+\.(weighted|mirroring|failover)\.|\.tls\.domains\.\w+$`, key)

is_passed_over(key) if why_ignored(key)

is_passed_over(key) if {
	version == "2"
	endswith(key, ".loadbalancer.server.url")
}

is_passed_over(key) if is_of_a_late_2(key)

is_passed_over(key) if {
	not type_of(key)
	strings.any_prefix_match(keys, $"{key}.")
}

why_ignored(key) := "write a list as one tag, with commas" if {
	endswith(key, "]")
	type_of(regex.replace(key, `\[\d+\]$`, "")) == "text"
} else := "a transport must be defined in Traefik's file provider" if {
	startswith(key, "http.serverstransports.")
} else := "a router can have parents only in Traefik's file provider" if {
	endswith(key, ".parentrefs")
	version == "3"
}

is_of_a_late_2(key) if {
	version == "2"
	regex.match(`^http\.middlewares\.[^.]+\.(forwardauth\.maxresponsebodysize|errors\.errorrequestheaders)$`, key)
}

doubts contains $`only late releases of Traefik 2.11 know the tag "{prefix}{key}"; an earlier one skips the whole instance` if {
	version == "2"
	is_exposed
	some key, _ in settings
	is_of_a_late_2(key)
}

label_fault(key, value) := fault_in_words(key, value) if {
	not is_sound(key, value) # first, since most tags end here
	is_decoded(key)
	not std.matches_any(input.params.extra_options, key)
	not is_passed_over(key)
}

is_sound(key, value) if is_a(type_of(key), value)

fault_in_words(key, value) := $`has "{value}", which is no {type}` if {
	type := type_of(key)
} else := $"is no option of Traefik {version}{hint(key)}"

type_of(key) := "boolean" if {
	key in {"enable", "consulcatalog.connect", "consulcatalog.canary"}
} else := "text" if {
	contains(key, ".plugin.")
	regex.match(`^http\.middlewares\.[^.]+\.plugin\.[^.]+`, key)
} else := known_type(group, option) if {
	[group, _, option] := parts(key)
}

# A key as its group, such as "http.routers", a name and an option.
parts(key) := array.slice(regex.find_all_string_submatch_n(`^([^.]+\.[^.]+)\.([^.]+)\.(.+)$`, key, 1)[0], 1, 4)

known_type(group, option) := option_types[group][option] if {
	not contains(option, "[") # as most are, which spares them the patterns
} else := option_types[group][regex.replace(option, `\[\d+\]`, "[]")] if {
	not contains(option, "[]")
} else := option_types[group][regex.replace(option, `(\.(\w*headers|statusrewrites)\.).+$`, "$1*")] if {
	regex.match(`\.(\w*headers|statusrewrites)\..+$`, option)
}

hint(key) := $` (write "{prefix}{group}.{name}.{near}")` if {
	[group, name, option] := parts(key)
	near := min({known |
		some known, _ in option_types[group]
		endswith(known, regex.replace($".{option}", `^.*(\.[^.]+)$`, "$1"))
		count({word | some word in split(option, "."); contains(known, word)}) == count(split(option, "."))
	})
} else := " (mend it, or add it to extra_options)"

booleans := truths | falsehoods

is_a("text", _)

is_a("boolean", value) if value in booleans

is_a("integer", value) if is_a_number(value)

is_a("duration", value) if is_a_number(value)

is_a("duration", value) if std.nanoseconds(value)

is_a_number(value) if regex.match(`^[-+]?\d{1,18}$`, value)

is_a_number(value) if {
	regex.match(`^[-+]?\d{19}$`, value)
	trim_left(value, "-+") <= "9223372036854775807"
}
