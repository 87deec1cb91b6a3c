package registrar.naming_test

import data.registrar.naming

given(service, params) := {
	"service": object.union({"id": "web", "name": "web", "kind": "", "address": "", "port": 0, "tags": [], "meta": {}, "checks": []}, service),
	"params": object.union(naming.defaults, params),
}

test_accepts[name] if {
	some name in ["web", "a", "shop-api-2"]
	naming.deny == set() with input as given({"name": name}, {})
}

test_suggests_a_name if {
	some message in naming.deny with input as given({"name": "Shop_API"}, {})
	endswith(message, `rename it, for example to "shop-api"`)
}

test_no_suggestion_that_would_fail_too if {
	naming.deny == {`name "web" does not match ^x; rename it to fit`} with input as given({}, {"pattern": "^x"})
}

test_length if {
	naming.deny == {`name "web" has 3 characters; shorten it to at most 2`} with input as given({}, {"max_length": 2})
	naming.deny == {`name "web" has 3 characters; lengthen it to at least 4`} with input as given({}, {"min_length": 4})
}

test_prefix if {
	naming.deny == {`name "web" must start with "shop-"; rename it to "shop-web"`} with input as given({}, {"prefix": "shop-"})
}

test_reserved_ignores_case if {
	naming.deny == {`name "web" is reserved; choose another`} with input as given({}, {"reserved": ["WEB"]})
}

test_rewrite if {
	naming.set == {"name": "shop-api-v2"} with input as given({"name": "_Shop API.v2!"}, {"rewrite": true})
	naming.set == {} with input as given({"name": "Shop_API"}, {})
	naming.set == {} with input as given({"name": "___"}, {"rewrite": true})
}

test_bad_pattern if {
	count(naming.registrar_param_errors) == 1 with input as given({}, {"pattern": "("})
}

test_lists_hold_strings if {
	naming.registrar_param_errors == {"reserved must hold only strings"} with input as given({}, {"reserved": [1]})
}
