package registrar.shop

defaults := {"public_address": "203.0.113.7"}

set["address"] := input.params.public_address if "public" in input.service.tags

deny contains "say who owns it: set meta.team, or add a tag team-<name>" if {
	every tag in input.service.tags {
		not startswith(tag, "team-")
	}
}
