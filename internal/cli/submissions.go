package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/provider/consul"
)

// submissions asks a running registrar what was submitted, and by whom, for those of the instances
// that it has registered. It asks nobody if no instance has a registrar's marks.
func (a *app) submissions(ctx context.Context, files statusFiles, instances []consul.Instance) (map[audit.Instance]audit.Submission, error) {
	if !slices.ContainsFunc(instances, audit.IsMarked) {
		return nil, nil
	}
	client, err := a.adminClient(files)
	if err != nil {
		return nil, err
	}
	answer, err := client.Details(ctx)
	if err != nil {
		return nil, err
	}
	nodes := map[string]string{}
	for _, p := range answer.Providers {
		nodes[p.Name] = p.Node
	}
	kinds := map[string]string{}
	for _, source := range answer.Sources {
		kinds[source.Name] = source.Kind
	}
	// Another source or owner may have the ID, and what it has registered was not submitted here.
	type registration struct {
		audit.Instance
		owner, source string
	}
	listed := map[registration]bool{}
	for _, instance := range instances {
		owner, source := instance.Service.Owner()
		listed[registration{audit.InstanceOf(instance), owner, source}] = true
	}
	submitted := map[audit.Instance]audit.Submission{}
	for _, s := range answer.Services {
		at := audit.Instance{Node: cmp.Or(s.Node, nodes[s.Provider]), ID: s.ID, Namespace: s.Namespace}
		if s.Submitted != nil && !s.Recovered && listed[registration{at, answer.Owner, s.Source}] {
			submitted[at] = audit.Submission{Service: *s.Submitted, Source: core.SourceInfo{Kind: kinds[s.Source], Name: s.Source}, Caller: s.Caller}
		}
	}
	return submitted, nil
}
