package registrar.tags_test

import data.registrar.tags

given(service, params) := {
	"service": object.union({"id": "web", "name": "web", "kind": "", "address": "", "port": 0, "tags": [], "meta": {}, "checks": []}, service),
	"params": object.union(tags.defaults, params),
}

routing := ["traefik.http.routers.Web.rule=Host(`A.example`)", "urlprefix-/API strip=/API"]

test_defaults_do_nothing if {
	request := given({"tags": ["B", "a", "a"]}, {})
	tags.set == {} with input as request
	tags.add_tags == set() with input as request
	tags.deny == set() with input as request
}

test_tidies_in_order if {
	request := given({"tags": ["Z", "tmp-1", "TMP-2", "a", "z"]}, {"lowercase": true, "remove": ["tmp-*"]})
	tags.set == {"tags": ["z", "a"]} with input as request
}

test_tidy_tags_stay if {
	tags.set == {} with input as given({"tags": ["z", "a", "z"]}, {"lowercase": true})
}

test_routing_tags_survive if {
	request := given({"tags": routing}, {"lowercase": true, "remove": ["*"], "allowed_patterns": ["^v[0-9]$"]})
	tags.set == {} with input as request
	tags.deny == set() with input as request
}

test_adds if {
	request := given({"meta": {"team": "Shop"}}, {"add": ["managed"], "lowercase": true, "from_meta": {"team": "team=", "absent": "x"}})
	tags.add_tags == {"managed", "team=shop"} with input as request
}

test_required if {
	tags.deny == {`a tag "env=*" is required; add one`} with input as given({"tags": ["v1"]}, {"required": ["env=*", "v1"]})
}

test_forbidden if {
	tags.deny == {`tag "debug" is forbidden; remove it`} with input as given({"tags": ["v1", "debug"]}, {"forbidden": ["de*"]})
}

test_allowed_patterns if {
	request := given({"tags": ["v1", "x"]}, {"allowed_patterns": ["^v", "^w"]})
	tags.deny == {`tag "x" must match one of ^v, ^w; change or remove it`} with input as request
}

test_bad_pattern if {
	count(tags.registrar_param_errors) == 1 with input as given({}, {"allowed_patterns": ["("]})
}

test_lists_hold_strings if {
	tags.registrar_param_errors == {"add must hold only strings"} with input as given({}, {"add": [1]})
}
