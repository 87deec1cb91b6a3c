package plan

import (
	"github.com/policy-registrar/registrar/core/model"
)

// Version is a service as it was admitted for one registry.
type Version struct {
	Registry string
	Service  model.Service
	// Submitted is the request behind it, without finders of precedents.
	Submitted *model.Request
	// Claims and Violations are what the hooks of Epoch made of it.
	Claims     []model.Claim
	Violations []model.Violation
	Epoch      int
}
