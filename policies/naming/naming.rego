# Service names that work in DNS and follow the team's conventions.
package registrar.naming

import data.registrar.lib.std

defaults := {
	"pattern": `^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`,
	"min_length": 1,
	"max_length": 63,
	"prefix": "",
	"reserved": ["consul"],
	"rewrite": false,
}

registrar_param_errors contains message if {
	some message in std.not_strings(input.params, ["reserved"])
}

registrar_param_errors contains $"pattern {input.params.pattern} is not a regular expression" if {
	not regex.is_valid(input.params.pattern)
}

name := input.service.name

dns_safe := trim(regex.replace(lower(name), `[^a-z0-9-]+`, "-"), "-")

# A name is never cut short, since two long names could then become one.
set["name"] := dns_safe if {
	input.params.rewrite
	not dns_safe in {name, ""}
}

deny contains $`name "{name}" does not match {input.params.pattern}; {advice}` if {
	not regex.match(input.params.pattern, name)
}

deny contains $`name "{name}" has {count(name)} characters; shorten it to at most {input.params.max_length}` if {
	count(name) > input.params.max_length
}

deny contains $`name "{name}" has {count(name)} characters; lengthen it to at least {input.params.min_length}` if {
	count(name) < input.params.min_length
}

deny contains $`name "{name}" must start with "{input.params.prefix}"; rename it to "{input.params.prefix}{name}"` if {
	not startswith(name, input.params.prefix)
}

# DNS and the catalog ignore case.
deny contains $`name "{name}" is reserved; choose another` if lower(name) in reserved_names

reserved_names contains lower(reserved) if some reserved in input.params.reserved

default advice := "rename it to fit"

advice := $`rename it, for example to "{dns_safe}"` if {
	dns_safe != ""
	regex.match(input.params.pattern, dns_safe)
}
