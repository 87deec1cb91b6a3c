# Service meta that is complete and uses agreed values.
package registrar.meta

import data.registrar.lib.std

defaults := {
	"required": [],
	"allowed": {},
	"defaults": {},
}

registrar_param_errors contains $"allowed.{key} must be a list of values" if {
	some key, values in input.params.allowed
	not is_array(values)
}

registrar_param_errors contains $"allowed.{message}" if {
	some message in std.not_strings(input.params.allowed, object.keys(input.params.allowed))
}

registrar_param_errors contains message if {
	some message in std.not_strings(input.params, ["required", "defaults"])
}

missing(key) if object.get(input.service.meta, key, "") == ""

set.meta[key] := value if {
	some key, value in input.params.defaults
	missing(key)
}

deny contains $`meta key "{key}" is required; add it to the service's meta` if {
	some key in input.params.required
	missing(key)
}

deny contains $`meta {key} is "{value}"; use one of {concat(", ", values)}` if {
	some key, values in input.params.allowed
	value := input.service.meta[key]
	not value in values
}
