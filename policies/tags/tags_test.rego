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

test_only_a_tag_that_is_not_kept_is_lowered if {
	tags.set == {} with input as given({"tags": routing}, {"lowercase": true})
	tags.set == {"tags": [routing[0], "v1"]} with input as given({"tags": [routing[0], "V1"]}, {"lowercase": true})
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

roles := {"role": {"200": "primary", "503": ["replica", "readonly"], "master": "primary", "slave": "replica", "1": "down"}}

# The edits of a service that was submitted with some tags, as [added, removed].
edits(submitted, params, probes) := [added, removed] if {
	request := object.union(given({"tags": submitted}, params), {"probes": probes})
	added := tags.add_tags with input as request
	removed := tags.remove_tags with input as request
}

tags_for(code, output) := edits([], {"from_probe": roles}, {"role": {"code": code, "output": output}})[0]

test_probe_by_code if {
	tags_for(200, `{"state": "running"}`) == {"primary"}
	tags_for(503, "") == {"replica", "readonly"}
	tags_for(404, "") == set()
}

test_probe_by_first_line if {
	tags_for(0, "master\n3129659\n127.0.0.1\n6380\n3129242\n") == {"primary"}
	tags_for(0, "slave\nmaster\n6379\nconnected\n3167038\n") == {"replica"}
	tags_for(0, "master\r\n0\r\n") == {"primary"}
	tags_for(0, "\r\n \n  master \n") == {"primary"}
	tags_for(0, "masters") == set()
	tags_for(0, "Master") == set()
}

test_first_line_counts_before_the_code if tags_for(200, "slave") == {"replica"}

test_a_number_is_always_a_code if {
	tags_for(0, "1\n") == set()
	tags_for(1, "200\n") == {"down"}
}

test_a_command_that_prints_another_key_gets_no_tag_by_its_code if {
	params := {"from_probe": {"role": {"0": "primary", "1": "replica"}}}
	edits([], params, {"role": {"code": 0, "output": "1\n"}}) == [set(), set()]
	edits([], params, {"role": {"code": 0, "output": "0\n"}}) == [{"primary"}, set()]
	edits([], params, {"role": {"code": 1, "output": ""}}) == [{"replica"}, set()]
}

test_nothing_changes_before_a_result if {
	request := given({"tags": ["primary"]}, {"from_probe": roles})
	tags.add_tags == set() with input as request
	tags.remove_tags == set() with input as request
	edits(["primary"], {"from_probe": roles}, {"other": {"code": 503, "output": ""}}) == [set(), set()]
}

test_a_result_takes_away_the_other_tags if {
	probes := {"role": {"code": 0, "output": "slave"}}
	edits(["v1", "primary", "replica"], {"from_probe": roles}, probes) == [{"replica"}, {"primary"}]
	edits(["Primary"], {"from_probe": roles}, probes) == [{"replica"}, {"Primary"}]
}

test_an_error_takes_away_all if {
	edits(["v1", "primary", "readonly"], {"from_probe": roles}, {"role": {"error": "master"}}) == [set(), {"primary", "readonly"}]
}

test_probe_tags_are_lowercased if {
	params := {"lowercase": true, "from_probe": {"role": {"200": "Primary", "503": "Replica"}}}
	edits(["REPLICA"], params, {"role": {"code": 200, "output": ""}}) == [{"primary"}, {"replica"}]
}

test_a_route_follows_a_probe_in_its_own_case if {
	params := {"lowercase": true, "from_probe": {"role": {"200": "urlprefix-/API"}}}
	edits([], params, {"role": {"code": 200, "output": ""}}) == [{"urlprefix-/API"}, set()]
	edits(["urlprefix-/API", "urlprefix-/api"], params, {"role": {"code": 503, "output": ""}}) == [set(), {"urlprefix-/API"}]
}

test_add_and_remove_beside_a_probe if {
	edits(["readonly"], {"add": ["readonly"], "from_probe": roles}, {"role": {"error": "refused"}}) == [{"readonly"}, set()]
	edits(["primary"], {"remove": ["primary"], "from_probe": roles}, {"role": {"code": 200, "output": ""}}) == [{"primary"}, set()]
}

test_either_probe_gives_a_shared_tag if {
	params := {"from_probe": {"a": {"200": "ready"}, "b": {"0": "ready"}}}
	edits(["ready"], params, {"a": {"error": "refused"}, "b": {"code": 0, "output": ""}}) == [{"ready"}, set()]
	edits(["ready"], params, {"a": {"error": "refused"}, "b": {"code": 1, "output": ""}}) == [set(), {"ready"}]
}

errors_of(params) := errors if {
	errors := tags.registrar_param_errors with input as given({}, params)
}

test_good_from_probe if {
	errors_of({"from_probe": roles, "allowed_patterns": ["^[a-z]+$"], "forbidden": ["debug"]}) == set()
	errors_of({"from_probe": {"role": {"0": [], "in recovery": "replica"}}}) == set()
}

test_misshapen_from_probe if {
	every bad in ["primary", ["primary"], null, {"200": 1}, {"200": ""}, {"200": [["a"]]}, {"200": {"a": "b"}}] {
		errors_of({"from_probe": {"role": bad}}) == {`from_probe.role must be an object of tags, such as {"200" = "primary"}`}
	}
}

test_answers_that_never_come if {
	every bad in ["", " t", "a\nb", "007"] {
		message := $`from_probe.role: {json.marshal(bad)} matches nothing; give a code, or one line without spaces around it`
		errors_of({"from_probe": {"role": {bad: "primary"}}}) == {message}
	}
}

test_a_key_is_no_pattern if {
	count(errors_of({"from_probe": {"role": {"1-2": "a", "200 OK": "b", "*1": "c"}}})) == 0
	every bad in ["*", "2xx", "5XX", "2*", "200-299", "200, 204"] {
		message := $`from_probe.role: "{bad}" matches nothing, since a key is no pattern; list each code or line`
		errors_of({"from_probe": {"role": {bad: "primary"}}}) == {message}
	}
}

test_a_probe_gives_no_tag_that_is_denied if {
	message := `from_probe.role gives the tag "down", which forbidden or allowed_patterns denies`
	errors_of({"from_probe": roles, "forbidden": ["d*"]}) == {message}
	errors_of({"from_probe": roles, "allowed_patterns": ["^[pr]"]}) == {message}
}
