package registrar.shop

defaults := {"prefix": "team-"}

deny contains "a team is required" if not input.service.meta.team

warn contains {"msg": "it has no address"} if input.service.address == ""

reject_checks contains {"id": c.id, "reason": "too slow"} if {
	some c in input.service.checks
	c.ttl == "9h"
}

set.address := "203.0.113.7" if "public" in input.service.tags

remove_tags contains "public"

add_tags contains $"{input.params.prefix}{input.service.meta.team}" if input.service.meta.team
