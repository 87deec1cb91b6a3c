// Package admit is the one way from a submitted service to an outcome. Every door
// takes it: the engine, the gateway, audit and explain.
//
// A door builds a [Request], has it judged by [Judge], and asks [Decide] what the
// decision means for whatever is registered under the service's ID.
package admit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// UnknownSource is what hooks see as the source of a registered service whose submission is not known.
var UnknownSource = model.SourceInfo{Kind: "catalog", Name: "catalog"}

// Request returns what an admitter is asked about one entry of a source.
func Request(source model.SourceInfo, entry model.Entry, env model.Environment) model.Request {
	if env.Agentless && entry.Node != nil {
		env.Node = env.Node.With(*entry.Node)
	}
	env.Node = env.Node.WithoutMarks()
	if env.Agentless { // as for a write to the catalog at the gateway
		attributes := map[string]any{"catalog_node": env.Node.Name}
		if env.ESM {
			attributes["checks"] = "esm"
		}
		maps.Copy(attributes, entry.Attributes)
		entry.Attributes = attributes
	}
	if entry.Attributes["catalog_node"] == nil { // an agent's are its operator's, and only the catalog would show them
		env.Node.TaggedAddresses = nil
	}
	return model.Request{
		Service:     entry.Service.WithDefaults().WithScope(env.Namespace, env.Partition),
		Source:      model.RequestSource{Kind: source.Kind, Name: source.Name, Origin: entry.Origin, Attributes: entry.Attributes},
		Environment: env,
	}
}

// Func is a function as an admitter.
type Func func(context.Context, model.Request) model.Decision

// Admit implements [model.Admitter].
func (f Func) Admit(ctx context.Context, req model.Request) model.Decision { return f(ctx, req) }

// Judge asks the admitter, and does not trust it: whatever it allows is validated
// again. A nil admitter allows every valid service.
func Judge(ctx context.Context, admitter model.Admitter, req model.Request) model.Decision {
	d := model.Decision{Verdict: model.Allow, Service: req.Service}
	if admitter != nil {
		d = admitter.Admit(ctx, req)
	}
	d.ID, d.Origin = req.Service.ID, req.Source.Origin
	if req.Environment.Agentless {
		d.Node = req.Environment.Node.Name
	}

	var err error
	switch {
	case d.Verdict == model.Deny || d.Verdict == model.Error:
		if d.Service.ID != d.ID {
			d.Service = req.Service
		}
	case d.Verdict != model.Allow:
		err = fmt.Errorf("the admitter gave the unknown verdict %q", d.Verdict)
	case d.Service.ID != d.ID:
		err = errors.New("the admitter changed the service's ID")
	default:
		var warnings []model.Message
		warnings, err = req.ValidateAdmitted(d.Service)
		if len(warnings) > 0 {
			d.Warnings = slices.Concat(d.Warnings, warnings)
		}
	}
	d.Service = d.Service.WithScope(req.Environment.Namespace, req.Environment.Partition) // a hook may have unset them
	if err != nil {
		d.Verdict, d.Errors = model.Error, append(d.Errors, model.Message{Message: err.Error()})
	}
	return d
}
