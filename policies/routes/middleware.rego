# The values for which Traefik cannot build a middleware, and drops each router that uses it.
package registrar.lib.routes.middleware

import data.registrar.lib.std

# A middleware of each type needs one of these options.
needed := {
	"addprefix": ["prefix"], "basicauth": ["users", "usersfile"], "circuitbreaker": ["expression"], "errors": ["service"],
	"ipallowlist": ["sourcerange"], "ipwhitelist": ["sourcerange"], "redirectscheme": ["scheme"], "retry": ["attempts"],
}

items(list) := [trim_space(item) | list != ""; some item in split(list, ",")]

faults(key, value) := {$"{key} is no regular expression" | not regex.is_valid(value)} if {
	key in {"redirectregex.regex", "replacepathregex.regex", "forwardauth.authresponseheadersregex"}
} else := {$"{key} is no regular expression" | some item in items(value); not regex.is_valid(item)} if {
	key in {"stripprefixregex.regex", "headers.accesscontrolalloworiginlistregex"}
} else := {$`"{range}" is no address or network` |
	some range in items(value)
	not std.is_ip(range)
	not net.cidr_is_valid(range)
} if {
	strings.any_suffix_match(key, [".sourcerange", ".excludedips"])
} else := {"compress must be true; to turn it off, take it from the router"} if {
	key == "compress"
	not lower(value) in {"", "true"}
} else := {"each of its users must be NAME:HASH" | some user in items(value); count(split(user, ":")) != 2} if {
	key == "basicauth.users"
} else := {$"{key} must be {forms[key].words}" | value != ""; not regex.match(forms[key].pattern, compact(value))} if {
	forms[key]
}

# White space may stand anywhere but between two words.
compact(value) := regex.replace(value, `\s*([^\w\s])\s*|^\s+|\s+$`, "$1")

forms := {
	"digestauth.users": {"pattern": `^[^:,]*:[^:,]*:[^:,]*(,[^:,]*:[^:,]*:[^:,]*)*$`, "words": "a list of NAME:REALM:HASH"},
	"errors.status": statuses,
	"retry.status": statuses,
	"retry.attempts": {"pattern": `^\+?0*[1-9]`, "words": "1 or more"},
	"ratelimit.period": not_negative,
	"compress.encodings": {"pattern": `^(gzip|br|zstd|\*)(,(gzip|br|zstd|\*))*$`, "words": "a list of gzip, br and zstd"},
	"compress.defaultencoding": {"pattern": `^(gzip|br|zstd)$`, "words": "gzip, br or zstd"},
	"compress.excludedcontenttypes": media_types,
	"compress.includedcontenttypes": media_types,
	"ipallowlist.rejectstatuscode": {"pattern": `^\+?(0|[1-5]\d\d)$`, "words": "an HTTP status"},
	"buffering.maxrequestbodybytes": not_negative,
	"buffering.maxresponsebodybytes": not_negative,
	"buffering.memrequestbodybytes": not_negative,
	"buffering.memresponsebodybytes": not_negative,
	"buffering.retryexpression": {
		"pattern": joined(`IsNetworkError\(\)|(Attempts|ResponseCode)\(\)[<>=!]=?\d+|RequestMethod\(\)[=!]=["\x60]\w*["\x60]`),
		"words": "an expression such as IsNetworkError() && Attempts() < 2",
	},
	"circuitbreaker.expression": {
		"pattern": joined(`(NetworkErrorRatio\(\)|ResponseCodeRatio\((\d+,){3}\d+\))[<>=!]=?\d*\.\d*|LatencyAtQuantileMS\(\d*\.\d*\)[<>=!]=?\d+`),
		"words": "an expression such as NetworkErrorRatio() > 0.5, with a point in each ratio and quantile",
	},
}

not_negative := {"pattern": `^[^-]`, "words": "0 or more"}

statuses := {"pattern": `^\d+(-\d+)?(,\d+(-\d+)?)*$`, "words": "a list such as 404,500-599"}

media_types := {"pattern": `^[\w.+*/-]+(;[^,]*)?(,[\w.+*/-]+(;[^,]*)?)*$`, "words": "a list such as text/html,image/png"}

# Terms, joined by && or ||.
joined(term) := $`^\(*({term})\)*((&&|\|\|)\(*({term})\)*)*$`

# Why the options of a middleware do not work together.
joint_faults(options) := clashes(options) | {"all of its options are off; turn one on, or take it from the router" | is_idle(options)}

is_idle(options) if {
	count(options) > 0
	every key, value in options {
		regex.match(`^headers\.\w+$`, key)
		not startswith(key, "headers.ssl")
		lower(value) in {"f", "false"}
	}
}

clashes(options) := {$"{concat(" and ", found)} exclude each other" |
	some starts in exclusive
	found := {start |
		some start in starts
		some key, value in options
		startswith(key, start)
		not lower(value) in {"", "0", "f", "false"}
	}
	count(found) > 1
} if {
	count(options) > 1
	strings.any_prefix_match(object.keys(options), array.flatten(exclusive))
} else := set()

exclusive := [
	["compress.excludedcontenttypes", "compress.includedcontenttypes"],
	["inflightreq.sourcecriterion.ipstrategy", "inflightreq.sourcecriterion.requestheadername", "inflightreq.sourcecriterion.requesthost"],
	["ratelimit.sourcecriterion.ipstrategy", "ratelimit.sourcecriterion.requestheadername", "ratelimit.sourcecriterion.requesthost"],
]
