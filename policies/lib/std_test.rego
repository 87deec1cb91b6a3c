package registrar.lib.std_test

import data.registrar.lib.std

test_patterns_have_one_wildcard if {
	std.matches("team=*", "team=a.b/c")
	std.matches("a[1]{x}?", "a[1]{x}?")
	not std.matches("a?", "ab")
	std.matches_any(["x", "y*"], "yes")
}

test_durations if {
	std.nanoseconds("1m30s") == 90000000000
	not std.nanoseconds("often")
}

test_target_host[target] if {
	some target, case in {
		"https://user:p@ss@web.example:8443/a@b?c": ["http", "web.example"],
		"http://10.0.0.5@evil.example/": ["http", "evil.example"],
		"http://[fd00::1]:80/": ["http", "fd00::1"],
		":8080": ["tcp", "localhost"],
		"10.0.0.5:9000/my.Service": ["grpc", "10.0.0.5"],
	}
	std.target_host({"type": case[0], case[0]: target}) == case[1]
}

test_with_target_host if {
	std.with_target_host({"type": "http", "http": "http://a:80/x?y"}, "fd00::1") == "http://[fd00::1]:80/x?y"
	std.with_target_host({"type": "tcp", "tcp": "[fd00::1]:80"}, "b") == "b:80"
}

test_loopback[host] if {
	some host in ["127.0.1.1", "::1", "0:0:0:0:0:0:0:1", "::ffff:127.0.0.1", "LocalHost", "a.localhost."]
	std.is_loopback(host)
}

test_not_loopback[host] if {
	some host in ["10.0.0.1", "fe80::1%eth0", "notlocalhost", ""]
	not std.is_loopback(host)
}

test_same_host if {
	std.same_host("FD00:0::1", "fd00::0001")
	std.same_host("Web", "web")
	not std.same_host("10.0.0.1", "10.0.0.2")
}

test_into_network[want] if {
	some want, case in {
		"203.0.113.5": ["10.0.0.5", "203.0.113.0/24"],
		"172.19.255.9": ["10.3.255.9", "172.16.0.0/12"],
		"2001:db8::a:b": ["fd00::a:b", "2001:db8::/64"],
		"2001:db8:0:ff12::": ["fd00:0:0:12::", "2001:db8:0:ff00::/56"],
		"2001:db8:1:2:3:4:5:6": ["fd00:1:1:2:3:4:5:6", "2001:db8::/32"],
		"2001:0:0:1::1": ["fd00:0:0:1:0:0:0:1", "2001::/16"],
		"::5": ["fd00::5", "::/64"],
	}
	std.into_network(case[0], case[1]) == want
}

test_only_the_star_is_special if {
	std.matches(`a.[b]\(c)?*`, `a.[b]\(c)?!`)
	not std.matches("a.c", "abc")
	not std.matches("ab*ba", "aba")
}

test_not_strings if {
	std.not_strings({"a": ["x"], "b": {"k": 1}}, ["a", "b"]) == {"b must hold only strings"}
}

test_no_team_prefix_ends_in_a_separator if endswith(std.no_team_prefix, ":")

test_catalog_node_address if {
	std.catalog_node_address == "10.0.0.5" with input as {"source": {"attributes": {"catalog_node": "db"}}, "node": {"address": "10.0.0.5"}}
	not std.catalog_node_address with input as {"source": {"attributes": {}}, "node": {"address": "10.0.0.5"}}
}

test_the_pieces_of_a_pattern_do_not_overlap if {
	std.matches("ab*bc", "abbc")
	not std.matches("ab*bc", "abc")
	std.matches("a*.*a", "a.a")
	not std.matches("a*.*a", "aba")
}

test_an_expression_matches_what_its_patterns_do if {
	lists := [[], [""], ["*"], ["a"], ["a*", "*c"], ["a|b", "a.c"], ["ab*bc", `(a)\*`]]
	texts := ["", "a", "b", "a|b", "abc", "a.c", "abbc", `(a)\`, "a\nc", "xa"]
	by_expression := {[patterns, text] |
		some patterns in lists
		some text in texts
		regex.match(std.expression_for(patterns), text)
	}
	by_expression == {[patterns, text] | some patterns in lists; some text in texts; std.matches_any(patterns, text)}
}

test_networks_with if {
	networks := {"10.0.0.0/8", "10.1.0.0/16", "fd00::/8"}
	std.networks_with(networks, "::ffff:10.1.2.3") == {"10.0.0.0/8", "10.1.0.0/16"}
	std.networks_with(networks, "FD00::1%eth0") == {"fd00::/8"}
	std.networks_with(networks, "db.example.com") == set()
}
