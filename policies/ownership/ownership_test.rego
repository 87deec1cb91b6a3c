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

test_a_sidecar_goes_with_its_parent if {
	sidecar := {"caller": {"token": {"policies": ["pay"]}}, "service": {"kind": "connect-proxy", "meta": {"team": "pay"}}}
	ownership.deny == set() with input as given("ledger-sidecar-proxy", sidecar)
}

test_a_proxy_stands_only_for_its_own_team if {
	proxy := given("shop-proxy", {"caller": shop, "service": {"kind": "connect-proxy", "meta": {"team": "shop"}}})
	contains(min(ownership.deny), `destination "ledger" belongs to team pay`) with input as proxy with input.service.proxy.destination_service_name as "ledger"
	ownership.deny == set() with input as proxy with input.service.proxy.destination_service_name as "shop-web"
}

test_ids if {
	own := object.union({"caller": shop}, stamped("shop"))
	previous := {"id": "web", "meta": {"team": "pay"}}
	ownership.deny == {`id "web" belongs to team pay; choose another`} with input as given("shop-web", object.union(own, {"previous": previous}))
	ownership.deny == set() with input as given("shop-web", object.union(own, {"previous": {"meta": {"team": "shop"}}}))
	ownership.deny == set() with input as given("shop-web", object.union(own, {"previous": {"meta": {}}}))
}

test_the_rest if {
	nobody := {"caller": {"address": "10.0.0.1"}}
	ownership.set == {"meta": {"team": null}} with input as given("web", object.union(nobody, stamped("shop")))
	contains(min(ownership.deny), "the caller is of no team; use a team's token") with input as given("web", nobody)
	ownership.deny == {`source "f" is of no team; add it to a team's sources`} with input as given("web", {"source": {"kind": "file", "name": "f"}})

	allowed := object.union(nobody, {"params": {"unknown": "allow"}})
	ownership.deny == set() with input as given("web", allowed)
	contains(min(ownership.deny), "belongs to team shop") with input as given("shop-web", allowed)
	contains(min(ownership.deny), "is that of a team") with input as given("shop", allowed)
}

test_without_a_caller_the_registered_team_counts if {
	ownership.set == {"meta": {"team": "shop"}} with input as given("shop-web", stamped("shop"))
	ownership.deny == set() with input as given("shop-web", stamped("shop"))
	count(ownership.deny) == 1 with input as given("shop-web", object.union(stamped("shop"), {"previous": {"meta": {"team": "pay"}}}))
	contains(min(ownership.deny), "register it as one of pay, shop") with input as given("other", {"source": {"kind": "catalog"}})
}

test_without_a_caller_or_a_known_stamp_the_name_counts if {
	every unknown in [{"source": {"kind": "catalog"}}, stamped("renamed")] {
		ownership.set == {"meta": {"team": "shop"}} with input as given("shop-web", unknown)
		ownership.deny == set() with input as given("shop-web", unknown)
	}
}

test_a_later_hook_cannot_undo_the_stamp if {
	contains(min(ownership.deny), "let no hook after this one") with input as given("shop-web", object.union({"caller": shop}, stamped("pay")))
}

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
