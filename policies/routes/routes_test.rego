# e2e/teams compares the verdicts with a real Traefik. These tests are for the words and the claims.
package registrar.routes_test

import data.registrar.routes

# In a tag, ' stands for a backtick.
given(tags, params) := {
	"service": {"name": "my_web", "port": 80, "meta": {"team": "shop"}, "tags": [replace(tag, "'", "`") | some tag in tags]},
	"params": object.union(routes.defaults, params),
}

rule(text) := $"traefik.http.routers.r.rule={text}"

keys(start) := {trim_prefix(claim.key, start) | some claim in routes.registrar_claims; startswith(claim.key, start); not claim.partial}

parts contains [claim.key, claim.partial] if some claim in routes.registrar_claims

test_default_names if {
	routes.registrar_claims == {
		{"key": "http router my-web", "holder": "my_web"},
		{"key": "http service my-web", "holder": "my_web"},
	} with input as given([], {})
	keys("") == set() with input as given([], {"exposed_by_default": false})
	keys("") == set() with input as given(["traefik.enable=false", rule("nonsense")], {})
	keys("") == set() with input as given(["traefik.consulcatalog.canary=true"], {})
	keys("") == set() with input as given([rule("Host('a')")], {"traefik_prefix": ""})
	keys("") == {"tcp service Db"} with input as given(["traefik.TCP.Services.Db.loadbalancer.server.port=1"], {})
}

test_hosts[text] if {
	some text, want in {
		"Host('A.com.')": {"a.com"},
		`Host("a") && PathPrefix("/x/")`: {"a/x"},
		"(Host('a') || Host('b')) && (Path('/x') || Path('/y'))": {"a/x", "a/y", "b/x", "b/y"},
		"Host('a') && Path('/x') || Host('b') && Path('/y')": {"a/x", "b/y"},
		"(Host('a') && Path('/x')) || Host('b') || (Host('c') && Method('GET') && Path('/y'))": {"a/x", "b", "c/y"},
		"Host('a') && Path('/x') || PathPrefix('/y')": {"a/x", "a/y", "*/y"},
		"Host('a') && (Path('/x') || PathPrefix('/y'))": {"a/x", "a/y"},
		"Host('a') && (Path('/x') || Method('GET'))": {"a"},
		"Host('a') && !PathPrefix('/x')": {"a"},
		"Host('a') && PathPrefix('/x') && Path('/x/y')": {"a/x/y"},
		"(Host('a') || PathPrefix('/x'))": {"a", "*/x"},
		"!Host('a')": {"*"},
		"!Path('/x') && Host('a') || !(Host('b') && Path('/y')) && Path('/y')": {"a", "b/y", "*/y"},
		"HostRegexp('^a+$')": {"^a+$"},
		"Host('a') && PathPrefix('/') && !Path('/')": {"a"},
		"Host('a') && HostRegexp('.*') && PathRegexp('.*')": {"a"},
		"Host('a') && PathRegexp('^/x/yz?/(b|c)')": {"a/x/y"},
		"Host('a') && PathRegexp('^/x|y')": {"a"},
		"Host('a') && Path('/x') || HostRegexp('^b')": {"a/x", "^b"},
		"Host('*.b') && Host('a.b')": {"a.b"},
		"host('a')": {"a"},
		"HostRegexp('^$')": {"^$", "*"},
		`Host("\x61")`: {"*"},
		"((((((((((Host('a'))))))))))) && !(!(Path('/x')))": {"a/x"},
	}
	keys("host ") == want with input as given([rule(text)], {})
	routes.deny == set() with input as given([rule(text)], {})
}

test_hosts_in_the_old_syntax[text] if {
	some text, want in {
		"Host('a', 'b') && Path('/x/{id:[0-9]{2}}', '/y')": {"a/x", "a/y", "b/x", "b/y"},
		"Host('a') && Path('/x') || HostRegexp('{name}.b')": {"a/x", "{name}.b"},
		"Host('a.b') && HostRegexp('{name}.B')": {"a.b"},
	}
	keys("host ") == want with input as given([rule(text)], {"default_rule_syntax": "v2"})
	routes.deny == set() with input as given([rule(text)], {"default_rule_syntax": "v2"})
}

# After a space a rule means the same, and is not the usual one.
test_the_usual_rule_is_judged_as_any_other[text] if {
	some [host, path] in [["A-1_b.com.", ""], ["a", "&&Path('/')"], ["a", " && PathPrefix('/X.y/z-1/')"]]
	some other in ["", " || Host('a')", "||Host('b') && Path('/z')"]
	text := $"Host('{host}'){path}{other}"
	want := [routes.deny, routes.warn, routes.registrar_claims] with input as given([rule($" {text}")], {})
	[routes.deny, routes.warn, routes.registrar_claims] == want with input as given([rule(text)], {})
}

test_a_rule_that_is_not_understood_claims_its_hosts_whole if {
	keys("host ") == {"a"} with input as given([rule("Host('a') & Path('/x')")], {})
	keys("host ") == {"*"} with input as given([rule("Host(/**/'a')")], {})
}

on_web := "traefik.http.routers.r.entrypoints=web"

test_a_route_on_an_entry_point_has_a_part_of_its_host if {
	keys("host ") == {"a on web"} with input as given([rule("Host('a')"), on_web], {})
	parts == {["host a", "entry-point"]} with input as given([rule("Host('a')"), on_web], {})
	keys("host ") == set() with input as given([rule("Host('a')"), on_web], {"shared": ["host a"]})
	many := concat(" || ", [$"Host('h{i}')" | some i in numbers.range(1, 17)])
	"h1" in keys("host ") with input as given([rule(many), on_web], {})
}

test_a_teams_path_has_a_part_of_those_above_it if {
	tags := [rule("Host('a') && PathPrefix('/x/y/')")]
	parts == {["host a", "path"], ["host a/x", "path"]} with input as given(tags, {})
	parts == {["host */x", "path"]} with input as given(["urlprefix-/x/y"], {})
	parts == set() with input as given(tags, {"hosts": {"shop": ["a"]}})
	parts == set() with input as given(tags, {}) with input.service.meta as {}
}

test_a_routes_own_key_implies_its_others if {
	tags := [rule("Host('a') && PathPrefix('/x')"), on_web]
	implied := {claim.key: claim.implied_by | some claim in routes.registrar_claims} with input as given(tags, {})
	implied == {"host a": "host a/x", "host a on web": "host a/x", "host a/x on web": "host a/x"}
	{claim.implied_by | some claim in routes.registrar_claims} == set() with input as given(tags, {"shared": ["host a/x"]})
}

test_a_host_is_held_for_the_team_or_else_the_name if {
	tagged := given(["urlprefix-A.com:80/x/ strip=/x", "urlprefix-/y", "urlprefix-:3306 proto=tcp"], {"exposed_by_default": false})
	whole := {{"key": key, "holder": "shop"} | some key in ["host a.com/x", "host */y", "port 3306"]}
	implied := {{"key": "host a.com", "holder": "shop", "partial": "path", "implied_by": "host a.com/x"}}
	routes.registrar_claims == whole | implied with input as tagged
	{claim.holder | some claim in routes.registrar_claims} == {"my_web"} with input as tagged with input.service.meta as {}
}

test_entry_points if {
	tags := ["traefik.tcp.routers.t.rule=HostSNI('*')", "traefik.tcp.routers.t.entrypoints=db", "traefik.udp.routers.u.entrypoints=dns, ntp"]
	{key | some key in keys(""); contains(key, "entry")} == {"tcp entry point db", "udp entry point dns", "udp entry point ntp"} with input as given(tags, {})
	parts == {["tcp entry point *", "entry-point"], ["udp entry point *", "entry-point"]} with input as given(tags, {})
	"tcp entry point db" in keys("") with input as given(["traefik.tcp.routers.t.rule=!ClientIP('::1')", tags[1]], {})
	"udp entry point *" in keys("") with input as given(["traefik.udp.routers.u.service=s"], {})
	keys("host ") == set() with input as given(tags, {})
	keys("host ") == {"a"} with input as given(["traefik.tcp.routers.t.rule=HostSNI('a')", "traefik.tcp.routers.t.tls=true"], {})
}

meshed := ["traefik.consulcatalog.connect=true", rule("Host('a')")]

test_through_connect_a_proxy_claims_for_the_service_behind_it if {
	proxy := {"service": {"name": "my_web-sidecar-proxy", "kind": "connect-proxy", "proxy": {"destination_service_name": "my_web"}}}
	want := routes.registrar_claims with input as given(meshed, {})
	routes.registrar_claims == want with input as object.union(given(meshed, {}), proxy)
	routes.registrar_claims == want with input as object.union(given([meshed[1]], {"connect_by_default": true}), proxy)
	routes.registrar_claims != want with input as object.union(given([meshed[1]], {}), proxy)
}

test_through_connect_the_sidecar_needs_the_tags if {
	parent := given(meshed, {})
	contains(min(routes.deny), "remove that tag") with input as parent with input.service.connect.sidecar_service.tags as ["traefik.enable=false"]
	contains(min(routes.warn), "the sidecar lacks") with input as parent with input.service.connect.sidecar_service.tags as ["v1"]
	routes.warn == set() with input as parent with input.service.connect.sidecar_service.tags as parent.service.tags
	routes.deny == set() with input as given([meshed[1]], {}) with input.service.connect.sidecar_service.tags as ["traefik.enable=false"]
}

test_a_canary_may_not_redefine_what_is_live if {
	live := given([rule("Host('a')")], {}).service
	contains(min(routes.deny), `the http router "r" differently`) with input as given([rule("Host('b')")], {}) with input.live as live
	count(routes.deny) == 1 with input as given([rule("Host('a')"), "traefik.consulcatalog.canary=true"], {}) with input.live as live
	routes.deny == set() with input as given([rule("Host('a')"), "canary"], {}) with input.live as live
	routes.deny == set() with input as given(["canary"], {}) with input.live as live
	contains(min(routes.warn), "can hide the live service") with input as given(["traefik.enable=false"], {}) with input.live as live
}

test_shared if {
	keys("") == {"http router r", "http service my-web"} with input as given([rule("Host('a')")], {"shared": ["host a*"]})
}

test_a_team_is_limited_to_its_hosts[text] if {
	some text, is_allowed in {
		"Host('a.shop.com')": true,
		"HostRegexp('^b$')": true,
		"Host('a.pay.com')": false,
		"PathPrefix('/x')": false,
		"(Host('a.shop.com') || Method('GET'))": false,
		"HostRegexp('.*|a.shop.com')": false,
	}
	denials := routes.deny with input as given([rule(text)], {"hosts": {"shop": ["*.Shop.com", "^b$"]}})
	count(denials) == {true: 0, false: 1}[is_allowed]
}

priority(n) := $"traefik.http.routers.r.priority={n}"

any_name := ["traefik.tcp.routers.t.rule=HostSNI('*')", "traefik.tcp.routers.t.entrypoints=web", "traefik.tcp.routers.t.priority=99"]

test_a_team_may_not_outrank_others_on_every_host[name] if {
	some name, tags in {
		"a path": [rule("PathPrefix('/api')"), priority(100)],
		"a padded number": [rule("PathPrefix('/')"), priority("+0100")],
		"one branch": [rule("Host('a') || Method('GET')"), priority(100)],
		"a wildcard": [rule("Host('*')"), priority(100)],
		"an expression": [rule("HostRegexp('.+')"), priority(100)],
		"a template": [rule("HostRegexp('{any:.+}')"), priority(100), "traefik.http.routers.r.rulesyntax=v2"],
		"TLS": array.concat(any_name, ["traefik.tcp.routers.t.tls=true"]),
	}
	[denial] := [message | some message in routes.deny] with input as given(tags, {})
	contains(denial, "raises its priority")
	routes.deny == set() with input as given(tags, {}) with input.service.meta as {}
	routes.deny == set() with input as given(tags, {"hosts": {"shop": ["*", ".+", "{any:.+}"]}})
	routes.deny == set() with input as given(tags, {"shared": ["host *"]})
}

test_open_rules_that_stay_allowed[name] if {
	some name, [tags, warnings] in {
		"a last resort": [[rule("PathPrefix('/')"), priority(1)], 0],
		"a negative priority": [[rule("HostRegexp('.+')"), priority(-5)], 0],
		"a low priority": [[rule("PathPrefix('/')"), priority(10)], 1],
		"the default priority": [[rule("PathPrefix('/api')"), priority(0)], 1],
		"a host": [[rule("Host('a') && PathPrefix('/api')"), priority(100)], 0],
		"a wildcard under a domain": [[rule("Host('*.shop.com')"), priority(100)], 1],
		"an expression under a domain": [[rule("HostRegexp('^.+[.]shop[.]com$')"), priority(100)], 1],
		"a template under a domain": [[rule("HostRegexp('{a:.+}.shop.{b:com|org}')"), priority(100), "traefik.http.routers.r.rulesyntax=v2"], 1],
		"plain TCP": [any_name, 0],
	}
	routes.deny == set() with input as given(tags, {})
	count(routes.warn) == warnings with input as given(tags, {})
}

test_no_other_service_takes_a_teams_host[name] if {
	hosts := {"hosts": {"shop": ["*.shop.com"], "pay": ["*.pay.com"], "edge": ["*"]}}
	taken := {`the service may not serve the host "a.pay.com", which belongs to team pay; name one of its own team's`}
	some name, [meta, host, want] in {
		"another team": [{"team": "shop"}, "a.pay.com", taken],
		"no team": [{}, "a.pay.com", taken],
		"named as the team": [{"team": "none:pay"}, "a.pay.com", taken],
		"a team that may serve any": [{"team": "edge"}, "a.pay.com", set()],
		"a team without an entry": [{"team": "data"}, "a.pay.com", taken],
		"a team in another case": [{"team": "Pay"}, "a.pay.com", taken],
		"no entry, and nobody's host": [{"team": "data"}, "other.com", set()],
		"no team, and nobody's host": [{}, "other.com", set()],
	}
	routes.registrar_unwaivable_deny == want with input as given([rule($"Host('{host}')")], hosts) with input.service.meta as meta
}

uses := "traefik.http.routers.r.middlewares=m"

test_denials[text] if {
	some text, tags in {
		`(write "traefik.http.services.s.loadbalancer.server.port")`: ["traefik.http.services.s.server.port=80"],
		"add it to extra_options": ["traefik.http.routers.r.novel=1"],
		`has "yes", which is no boolean`: ["traefik.enable=yes"],
		"which is no integer": ["traefik.http.routers.r.priority=high"],
		"which is no duration": ["traefik.http.middlewares.m.ratelimit.period=1d"],
		"has a url and a port": ["traefik.http.services.s.loadbalancer.server.url=http://a", "traefik.http.services.s.loadbalancer.server.port=1"],
		"write a port's number": ["traefik.http.services.s.loadbalancer.server.port=http"],
		"names no service": [rule("Host('a')"), "traefik.http.services.a.loadbalancer.server.port=1", "traefik.http.services.b.loadbalancer.server.port=1"],
		"has no rule": ["traefik.tcp.routers.t.entrypoints=db"],
		"without TLS": ["traefik.tcp.routers.t.rule=HostSNI('a')"],
		"has no load balancer": ["traefik.http.services.s.weighted.services[0].name=a"],
		"it is malformed": [rule("Host(a)")],
		"has no matcher Headers": [rule("Headers('a', 'b')")],
		"too few arguments": [rule("Header('a')")],
		"too many arguments": [rule("Host('a', 'b')")],
		"is empty": [rule("Host('')")],
		"must start with /": [rule("Path('a')")],
		"Punycode": [rule("Host('ü')")],
		"write one such as 10.0.0.0/8": [rule("ClientIP('ten')")],
		"is no regular expression; mend it": [rule("PathRegexp('(')")],
		"several types": [uses, "traefik.http.middlewares.m.compress=true", "traefik.http.middlewares.m.retry.attempts=1"],
		"regex is no regular expression": [uses, "traefik.http.middlewares.m.redirectregex.regex=("],
		`"ten" is no address`: [uses, "traefik.http.middlewares.m.ipallowlist.sourcerange=::1, ten"],
		"NAME:HASH": [uses, "traefik.http.middlewares.m.basicauth.users=bob"],
		"set basicauth.users": [uses, "traefik.http.middlewares.m.basicauth.users="],
		"compress must be true": [uses, "traefik.http.middlewares.m.chain.middlewares=N@consulcatalog", "traefik.http.middlewares.N.compress=false"],
		"with backticks": [rule(`HostRegexp("a\.b")`)],
		"join them with &&": [rule("Host('a')\n&& Path('/')")],
		"use HostSNIRegexp": ["traefik.tcp.routers.t.rule=HostSNI('*.a')", "traefik.tcp.routers.t.tls=true", "traefik.tcp.routers.t.rulesyntax=v2"],
		"every entry point": ["traefik.tcp.routers.t.rule=HostSNI('*')"],
		"too high a priority": ["traefik.http.routers.r.priority=9223372036854775807"],
		`"9223372036854775808", which is no integer`: ["traefik.http.routers.r.priority=9223372036854775808"],
		"write skip@file": ["traefik.http.services.s.loadbalancer.serversTransport=skip"],
		"write wrr": ["traefik.http.services.s.loadbalancer.strategy=fast"],
		"malformed variable": [rule("Path('/{id')"), "traefik.http.routers.r.rulesyntax=v2"],
		"lacks a value": [rule("Query('a')"), "traefik.http.routers.r.rulesyntax=v2"],
		"in its own chain": [uses, "traefik.http.middlewares.m.chain.middlewares=m"],
		"stripprefixregex.regex is no": [uses, "traefik.http.middlewares.m.stripprefixregex.regex=/a,("],
		"with a point": [uses, "traefik.http.middlewares.m.circuitbreaker.expression=NetworkErrorRatio() > 1"],
		"options are off": [uses, "traefik.http.middlewares.m.headers.framedeny=false"],
		"exclude each other": [uses, "traefik.http.middlewares.m.compress.excludedcontenttypes=a/b", "traefik.http.middlewares.m.compress.includedcontenttypes=a/c"],
		"has no route": ["urlprefix-"],
		"has a scheme": ["urlprefix-https://a/"],
		"write weight=0.25": ["urlprefix-/ weight=25%"],
	}
	denials := routes.deny with input as given(tags, {})
	count(denials) == 1
	contains(min(denials), text)
}

test_only_true_enables if {
	contains(min(routes.deny), "write true") with input as given(["traefik.enable=1"], {"exposed_by_default": false})
	routes.deny == set() with input as given(["traefik.enable=True"], {"exposed_by_default": false})
	routes.deny == set() with input as given(["traefik.enable=1"], {})
}

test_a_port_is_needed if {
	contains(min(routes.warn), "has no port") with input as given([rule("Host('a')")], {}) with input.service.port as 0
	routes.warn == set() with input as given([], {}) with input.service.port as 0
	routes.warn == set() with input as given([rule("Host('a')")], {}) with input.service.port as 0 with input.service.kind as "connect-proxy"
}

test_what_passes[text] if {
	some text, [tags, params] in {
		"an extra option": [["traefik.http.routers.r.Novel=1"], {"extra_options": ["http.routers.*.novel"]}],
		"a plugin": [["traefik.http.middlewares.m.plugin.p.a=1"], {}],
		"a header": [["traefik.http.middlewares.m.headers.customRequestHeaders.X-A=1"], {}],
		"an index": [["traefik.http.routers.r.tls.domains[0].main=a"], {}],
		"durations": [["traefik.http.middlewares.m.retry.timeout=5", "traefik.http.middlewares.m.retry.initialinterval=5s"], {}],
		"passthrough": [["traefik.tcp.routers.t.rule=HostSNI('a')", "traefik.tcp.routers.t.tls.passthrough=true"], {}],
		"a value beside options": [["traefik.http.routers.r=x", rule("Host('a')")], {}],
		"a url in the old version": [["traefik.http.services.s.loadbalancer.server.url=http://a"], {"traefik_version": 2}],
		"with TLS": [["traefik.tcp.routers.t.rule=HostSNI('a')", "traefik.tcp.routers.t.tls=true"], {}],
		"the old syntax": [[rule("Host('a', 'b')"), "traefik.http.routers.r.ruleSyntax=v2"], {}],
		"the old version": [[rule("Headers('a', 'b')")], {"traefik_version": 2}],
		"the new syntax": [[rule("Header('a', 'b')"), "traefik.http.routers.r.ruleSyntax=v3"], {"default_rule_syntax": "v2"}],
		"the default options": [["traefik.http.routers.r.tls.options=default"], {}],
		"options that are not used": [
			["traefik.tcp.routers.t.rule=HostSNI('a')", "traefik.tcp.routers.t.tls.passthrough=true", "traefik.tcp.routers.t.tls.options=x"],
			{},
		],
		"a transport that Connect replaces": [["traefik.http.services.s.loadbalancer.serverstransport=x"], {"connect_by_default": true}],
		"the last of two": [[rule("nonsense"), rule("Host('a')")], {}],
	}
	routes.deny == set() with input as given(tags, params)
}

test_warnings if {
	tags := [uses, "traefik.http.routers.r.service=s", "traefik.htp.x=1", "traefik.http.routers.q.middlewares=auth@file"]
	count(routes.warn) == 3 with input as given(tags, {})
	routes.warn == set() with input as given([uses, "traefik.http.middlewares.m.compress=true", "traefik.enable=true"], {})
}

test_what_is_allowed_with_a_warning[text] if {
	some text, tags in {
		"with commas": ["traefik.http.routers.r.middlewares[0]=auth@file"],
		"file provider": ["traefik.http.serversTransports.t.insecureSkipVerify=true"],
		"can have parents": ["traefik.http.routers.r.parentRefs=p@file"],
		"every entry point": ["traefik.tcp.routers.t.rule=HostSNI('*')", "traefik.tcp.routers.t.tls=true"],
		"only the old syntax": [rule("Host('a') && Path('/u/{id:[0-9]+}')")],
		"more than a host's name": [rule("Host('a:8080')")],
		"no wildcard here": [rule("Host('a') && PathPrefix('/x/*')")],
		`matches every host, so it may take`: [rule("PathPrefix('/x')")],
		`matches the host "*.a", so`: [rule("Host('*.a')")],
		`matches the host "^a", so`: [rule("HostRegexp('^a')")],
	}
	routes.deny == set() with input as given(tags, {})
	[warning] := [message | some message in routes.warn] with input as given(tags, {})
	contains(warning, text)
}

test_an_option_of_a_late_2_11 if {
	late := given(["traefik.http.middlewares.m.forwardAuth.maxResponseBodySize=1"], {"traefik_version": 2})
	routes.deny == set() with input as late
	contains(min(routes.warn), "only late releases") with input as late
}

test_fabio_tells_the_ports_of_one_address_apart if {
	keys("") == {"port 10.0.0.1:3306"} with input as given(["urlprefix-10.0.0.1:3306 proto=tcp"], {"exposed_by_default": false})
}

test_parameters[text] if {
	routes.registrar_param_errors == set() with input as given([], {})
	some text, params in {
		"without the dot": {"traefik_prefix": "traefik."},
		`"v2" or "v3"`: {"default_rule_syntax": "2"},
		"2 or 3": {"traefik_version": 1},
		"hosts.a must be a list": {"hosts": {"a": "x"}},
		"hosts.a must hold only strings": {"hosts": {"a": [1]}},
		"shared must hold only strings": {"shared": [1]},
		"in lower case": {"extra_options": ["traefik.http.x"]},
	}
	contains(concat("", routes.registrar_param_errors), text) with input as given([], params)
}
