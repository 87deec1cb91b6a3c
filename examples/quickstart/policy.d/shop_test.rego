package registrar.shop_test

import data.registrar.shop

test_public_services_get_the_public_address if {
	shop.set.address == "203.0.113.7" with input as {"service": {"tags": ["public"]}, "params": shop.defaults}
}

test_an_owner_is_required if {
	count(shop.deny) == 1 with input.service.tags as ["v1"]
	count(shop.deny) == 0 with input.service.tags as ["team-ops"]
}
