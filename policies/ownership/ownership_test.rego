package registrar.ownership_test

import data.registrar.ownership

teams := {
	"shop": {"names": ["shop-*"], "roles": ["team-shop"], "uids": [1001], "sources": ["shop-files"]},
	"pay": {"names": ["pay-*", "ledger"], "policies": ["pay"], "certificates": ["spiffe://x/pay"]},
}

given(name, more) := object.union(
	{
		"service": {"id": name, "name": name, "kind": "", "meta": {}},
		"source": {"kind": "gateway", "name": "gateway"},
		"params": {"teams": teams, "unknown": "deny"},
	},
	more,
)

shop := {"token": {"roles": ["team-shop"], "policies": []}}

stamped(team) := {"service": {"meta": {"team": team}}}

test_the_team_is_found[name] if {
	some name, [more, team] in {
		"by role": [{"caller": shop}, "shop"],
		"by policy": [{"caller": {"token": {"roles": [], "policies": ["pay"]}}}, "pay"],
		"by user": [{"caller": {"uid": 1001}}, "shop"],
		"by certificate": [{"caller": {"certificate": {"name": "x", "dns_names": [], "uris": ["spiffe://x/pay"]}}}, "pay"],
		"by source": [{"source": {"kind": "file", "name": "shop-files"}}, "shop"],
		"by name among several": [{"caller": {"token": {"roles": ["team-shop"], "policies": ["pay"]}}}, "shop"],
	}
	ownership.set == {"meta": {"team": team}} with input as given("shop-web", object.union(more, stamped("lie")))
}

test_names if {
	own := object.union({"caller": shop}, stamped("shop"))
	ownership.deny == set() with input as given("Shop-web", own)
	ownership.deny == {`name "pay-web" is not one of team shop's; use one that matches shop-*`} with input as given("pay-web", own)
}

test_patterns[pattern] if {
	some pattern, [matching, others] in {
		"Ledger": [{"ledger", "LEDGER"}, {"ledge", "ledger2"}],
		"*": [{"", "a", "*"}, set()],
		"*-é": [{"-é", "é-É"}, {"é", "a-e"}],
		"ab*ba": [{"abba", "ab*ba", "ab-ba"}, {"aba", "ab*"}],
		"a*.*c": [{"a.c", "ab.bc"}, {"ac", "abc", "a*c"}],
	}
	params := {"teams": {"a": {"names": [pattern]}, "b": {"names": ["other-*"]}}}
	matching == {name | some name in (matching | others); ownership.owners_of(name) == {"a"}} with input.params as params
}

test_a_sidecar_goes_with_its_parent if {
	sidecar := {"caller": {"token": {"policies": ["pay"]}}, "service": {"kind": "connect-proxy", "meta": {"team": "pay"}}}
	ownership.deny == set() with input as given("ledger-sidecar-proxy", sidecar)
}

test_a_proxy_stands_only_for_its_own_team if {
	proxy := given("shop-proxy", {"caller": shop, "service": {"kind": "connect-proxy", "meta": {"team": "shop"}}})
	contains(min(ownership.deny), `destination "ledger" belongs to team pay`) with input as proxy with input.service.proxy.destination_service_name as "ledger"
	ownership.deny == set() with input as proxy with input.service.proxy.destination_service_name as "shop-web"
}

both := {"token": {"roles": ["team-shop"], "policies": ["pay"]}}

nobody := {"address": "10.0.0.1"}

unowned := `name "legacy" is no team's; use one of your team's names, or have it added to them`

test_a_name_of_no_team_gets_one_message[name] if {
	some name, [more, team] in {
		"of one team": [{"caller": shop}, "shop"],
		"of several": [{"caller": both}, null],
		"unknown": [{"source": {"kind": "catalog"}}, null],
	}
	ownership.deny == {unowned} with input as given("legacy", more)
	ownership.set == {"meta": {"team": team}} with input as given("legacy", object.union(more, stamped("pay")))
}

test_a_team_keeps_to_its_names_where_others_are_allowed if {
	allowed := {"params": {"unknown": "allow"}}
	ownership.deny == {unowned} with input as given("legacy", object.union(allowed, {"caller": shop}))
	ownership.deny == set() with input as given("legacy", object.union(allowed, stamped("shop")))
}

test_several_teams_and_a_name_of_another if {
	more := {"caller": both, "params": {"teams": {"data": {"names": ["data-*"]}}}}
	ownership.deny == {`name "data-db" belongs to team data; choose another, or register it as that team`} with input as given("data-db", more)
}

test_ids[name] if {
	taken := {`id "web" belongs to team pay; choose another`}
	same := {"name": "shop-web", "address": "10.0.0.1", "port": 80}
	some name, [caller, previous, want] in {
		"another team's": [shop, {"name": "pay-web", "meta": {"team": "pay"}}, taken],
		"its own": [shop, {"meta": {"team": "shop"}}, set()],
		"nobody's": [shop, {"meta": {}}, set()],
		"its own, which had named another team": [shop, object.union(same, {"meta": {"team": "pay"}}), set()],
		"the same, by a caller of no team": [nobody, object.union(same, {"meta": {"team": "pay"}}), set()],
		"another port, by a caller of no team": [nobody, object.union(same, {"port": 81, "meta": {"team": "pay"}}), taken],
	}
	meta := {true: {"team": "shop"}, false: {}}[caller == shop]
	more := {"caller": caller, "service": object.union(same, {"meta": meta}), "previous": object.union({"id": "web"}, previous)}
	ownership.registrar_firm_deny == want with input as given("shop-web", more)
}

test_the_rest if {
	ownership.set == {"meta": {"team": null}} with input as given("web", object.union({"caller": nobody}, stamped("shop")))
	contains(max(ownership.deny), "the caller is of no team; use a team's token") with input as given("web", {"caller": nobody})
	`source "f" is of no team; add it to a team's sources` in ownership.deny with input as given("web", {"source": {"kind": "file", "name": "f"}})

	allowed := {"caller": nobody, "params": {"unknown": "allow"}}
	ownership.deny == set() with input as given("web", allowed)
	contains(min(ownership.deny), "belongs to team shop") with input as given("shop-web", allowed)
	contains(min(ownership.deny), "is that of a team") with input as given("shop", allowed)
}

test_a_namesake_passes_for_a_team_only_from_that_team if {
	ownership.set == {"meta": {"team": "none:shop"}} with input as given("shop", {"caller": nobody})
	ownership.registrar_firm_deny == set() with input as given("shop", object.union({"caller": nobody}, stamped("none:shop")))
	ownership.set == {"meta": {"team": "none:shop"}} with input as given("proxy", {"caller": nobody, "service": {"proxy": {"destination_service_name": "shop"}}})
	ownership.set == {"meta": {"team": "shop"}} with input as given("shop", {"caller": both})
}

test_without_a_caller_the_name_counts if {
	every more in [{"source": {"kind": "catalog"}}, stamped("shop"), stamped("pay"), stamped("renamed")] {
		ownership.set == {"meta": {"team": "shop"}} with input as given("shop-web", more)
		ownership.deny == set() with input as given("shop-web", more)
	}
	proxy := {"service": {"proxy": {"destination_service_name": "ledger"}}}
	contains(min(ownership.deny), "belongs to team pay") with input as given("shop-proxy", proxy)
}

test_without_a_caller_the_stamp_chooses_among_those_with_the_name if {
	shared := object.union(stamped("shop"), {"params": {"teams": {"pay": {"names": ["*"]}}}})
	ownership.set == {"meta": {"team": "shop"}} with input as given("shop-web", shared)
}

test_a_later_hook_cannot_undo_the_stamp if {
	contains(min(ownership.registrar_firm_deny), "let no hook after this one") with input as given("shop-web", object.union({"caller": shop}, stamped("pay")))
}

test_an_exempt_service_is_stamped if ownership.registrar_edits_exempt

test_only_roles_and_policies_need_the_token if {
	ownership.registrar_reads_token with input.params.teams as teams
	not ownership.registrar_reads_token with input.params.teams as {"a": {"names": ["a"], "roles": [], "uids": [0]}}
}

test_parameters[text] if {
	ownership.registrar_param_errors == set() with input.params as {"teams": teams, "unknown": "deny"}
	some text, params in {
		"unknown must be": {"teams": teams, "unknown": "warn"},
		"teams is empty": {},
		"needs a name": {"teams": {"": {"names": ["a"]}}},
		"needs names": {"teams": {"a": {"roles": ["a"]}}},
		"unknown key role": {"teams": {"a": {"names": ["a"], "role": ["a"]}}},
		"uids must be a list of numbers": {"teams": {"a": {"names": ["a"], "uids": ["0"]}}},
		"roles must be a list of strings": {"teams": {"a": {"names": ["a"], "roles": "a"}}},
	}
	contains(concat("", ownership.registrar_param_errors), text) with input.params as object.union(ownership.defaults, params)
}
