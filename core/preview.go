package core

import "github.com/policy-registrar/registrar/core/model"

// Submissions returns the engine's services in the order of [Engine.Report], for a trial of other hooks.
// After [Engine.Plan] they are judged against what was registered before it.
func (e *Engine) Submissions() []model.Submission { return e.inner.Submissions() }
