package registrar.meta_test

import data.registrar.meta

given(service, params) := {
	"service": object.union({"id": "web", "name": "web", "kind": "", "address": "", "port": 0, "tags": [], "meta": {}, "checks": []}, service),
	"params": object.union(meta.defaults, params),
}

test_required if {
	request := given({"meta": {"team": "", "env": "prod"}}, {"required": ["team", "env"]})
	meta.deny == {`meta key "team" is required; add it to the service's meta`} with input as request
}

test_allowed if {
	params := {"allowed": {"env": ["dev", "prod"]}}
	meta.deny == {`meta env is "qa"; use one of dev, prod`} with input as given({"meta": {"env": "qa"}}, params)
	meta.deny == set() with input as given({"meta": {"env": "dev"}}, params)
	meta.deny == set() with input as given({}, params)
}

test_defaults_fill_gaps_only if {
	meta.set == {"meta": {"tier": "3"}} with input as given({"meta": {"env": "prod"}}, {"defaults": {"env": "dev", "tier": "3"}})
}

test_bad_params if {
	count(meta.registrar_param_errors) == 2 with input as given({}, {"allowed": {"env": "dev"}, "defaults": {"tier": 3}})
}

test_values_are_strings if {
	meta.registrar_param_errors == {"allowed.tier must hold only strings"} with input as given({}, {"allowed": {"tier": [1]}})
}
