# Each service in these tables was registered beside a real Fabio 1.7.3, and the table's name says what happened.
package registrar.routes_fabio_test

import data.registrar.routes

given(service) := {
	"service": object.union({"name": "web", "address": "127.0.0.1", "port": 80, "meta": {}, "checks": [{}]}, service),
	"params": object.union(routes.defaults, {"traefik_prefix": ""}),
}

tagged(tags) := {"tags": tags}

# Fabio took no further change, dropped other routes, failed every request, or ended.
harms_others := {
	"a quote in a tag": tagged(["urlprefix-/a", `version="1.2"`]),
	"a quote in an option": tagged([`urlprefix-/a strip="/a"`]),
	"a tab before an option": tagged(["urlprefix-/a\tstrip=/a"]),
	"a second line": tagged(["urlprefix-/a\nb"]),
	"no route": tagged(["urlprefix-"]),
	"an open class": tagged(["urlprefix-/a/[0-9"]),
	"an empty class": tagged(["urlprefix-/a/[]"]),
	"two ranges": tagged(["urlprefix-/a/[a-z0-9]"]),
	"a range backwards": tagged(["urlprefix-/a/[z-a]"]),
	"an open class in a host": tagged(["urlprefix-[a.test/"]),
	"an open class in a port": tagged(["urlprefix-:[1"]),
	"a class that a variable empties": tagged(["urlprefix-/[$a]"]),
	"a percentage": tagged(["urlprefix-/a weight=25%"]),
	"an infinite weight": tagged(["urlprefix-/a weight=Inf"]),
	"a weight out of range": tagged(["urlprefix-/a weight=1e999"]),
	"a weight of nearly 0": tagged(["urlprefix-/a weight=1e-320"]),
	"a redirect to nothing": tagged(["urlprefix-/a redirect=301,"]),
	"a variable in a redirect's port": tagged(["urlprefix-/a redirect=301,https://a.test:443$path"]),
	"a bad escape in a redirect": tagged(["urlprefix-/a redirect=301,https://a.test/100%"]),
	"a redirect with an open bracket": tagged(["urlprefix-/a redirect=301,https://[::1/"]),
	"a space in the name": {"name": "my web", "tags": ["urlprefix-/a"]},
	"a URL as the address": {"address": "http://127.0.0.1", "tags": ["urlprefix-/a"]},
	"a port in the address": {"address": "127.0.0.1:80", "tags": ["urlprefix-/a"]},
	"an address in brackets": {"address": "[::1]", "tags": ["urlprefix-/a"]},
	"an address with a zone": {"address": "::1%lo", "tags": ["urlprefix-/a"]},
	"70,000 bytes": tagged(["urlprefix-/a", sprintf("%070000d", [1])]),
}

# Fabio took these, and later changes too.
works := {
	"a quote without a route": tagged([`version="1.2"`]),
	"odd tags": tagged(["urlprefix-/a", "two words", "a\\", "a\nb", "it's", "ü", ""]),
	"a quote in the path": tagged([`urlprefix-/"a"`]),
	"a tab between options": tagged(["urlprefix-/a strip=/a\tprepend=/b"]),
	"classes": tagged(["urlprefix-/a/[0-9]/[!abc]/[ab-]/[\\]]/\\[/]"]),
	"an open brace": tagged(["urlprefix-/a/{b,c"]),
	"weights": tagged(["urlprefix-/a weight=1e-2", "urlprefix-/b weight=+.5", "urlprefix-/c weight=-1", "urlprefix-/d weight="]),
	"redirects": tagged([
		"urlprefix-a.test:80/ redirect=301,https://a.test$path", "urlprefix-/b redirect=302,https://$host/$path?a=%",
		"urlprefix-/c redirect=303,/d", "urlprefix-/e redirect=308,http://[::1]:8080/a%20b#c",
	]),
	"the datacenter": tagged(["urlprefix-web.${DC}.test/$DC"]),
	"IPv6": {"address": "::1", "tags": ["urlprefix-/a"]},
	"a host's name": {"address": "localhost", "tags": ["urlprefix-/a"]},
	"the node's address": {"address": "", "tags": ["urlprefix-/a"]},
}

# A tag, a request that reached its service, and the key that stands for that.
served := [
	["urlprefix-A.test/x", "a.test/x", "host a.test/x"],
	["urlprefix-a.test", "a.test/x", "host a.test"],
	["urlprefix-a.test:80/", "a.test/", "host a.test"],
	["urlprefix-a.test:8080/", "a.test:8080/", "host a.test on 8080"],
	["urlprefix-a${none}.test/$1x$none", "a.test/x", "host a.test/x"],
	["urlprefix-a.te${st/x}", "a.test/x}", "host a.test/x}"],
	["urlprefix-$none/x", "b.test/x", "host */x"],
	["urlprefix-$DC.test/", "dc1.test/", "host ${dc}.test"],
	["urlprefix-*.test/", "a.b.test/", "host *.test"],
]

test_what_harms_others_is_denied[name] if {
	some name, service in harms_others
	count(routes.deny) == 1 with input as given(service)
}

test_what_works_is_allowed[name] if {
	some name, service in works
	routes.deny | routes.warn == set() with input as given(service)
}

test_what_is_served_is_claimed[tag] if {
	some [tag, _, key] in served
	claims := routes.registrar_claims with input as given(tagged([tag]))
	[claim.key | some claim in claims; not claim.partial] == [key]
}

test_the_datacenter_is_no_pattern if {
	service := {"meta": {"team": "shop"}, "tags": ["urlprefix-${DC}.shop.test/"]}
	routes.deny == set() with input as given(service) with input.params.hosts as {"shop": ["*.shop.test"]}
}

test_a_teams_pattern_of_hosts_gets_a_warning[source] if {
	some source, warnings in {"*/": 1, "*.a.test/": 1, "{a,b}.test/": 1, "/api": 0, "a.test/*": 0, "${DC}.test/": 0}
	service := {"meta": {"team": "shop"}, "tags": [$"urlprefix-{source}"]}
	count(routes.warn) == warnings with input as given(service)
	routes.warn == set() with input as given(service) with input.service.meta as {}
	routes.warn == set() with input as given(service) with input.params.hosts as {"shop": ["*"]}
}

test_warnings[text] if {
	some text, service in {
		"has no check": {"checks": [], "tags": ["urlprefix-/a"]},
		"give it tags of its own": {"checks": [], "kind": "connect-proxy", "tags": ["urlprefix-/a"]},
		"open to all": tagged(["urlprefix-/a allow=192.0.2.0/24"]),
	}
	[warning] := [message | some message in routes.warn] with input as given(service)
	contains(warning, text)
}
