package registrar.rule

deny contains $"{input.service.id} has the tag {tag}" if some tag in input.service.tags

deny contains $"check {c.id} is slow" if {
	some c in input.service.checks
	c.ttl == "9h"
}
