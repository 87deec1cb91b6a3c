package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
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
	listed := map[model.Key]consul.Instance{}
	for _, i := range instances {
		listed[model.NewKey(i.Node.Name, i.Service.Namespace, i.Service.ID)] = i
	}
	submitted := map[audit.Instance]audit.Submission{}
	for _, s := range answer.Services {
		instance := listed[model.NewKey(cmp.Or(s.Node, nodes[s.Provider]), s.Namespace, s.ID)]
		// Another source or owner may have the ID, and what it has registered was not submitted here.
		owner, source := instance.Service.Owner()
		if s.Submitted != nil && !s.Recovered && owner == answer.Owner && source == s.Source {
			from := model.SourceInfo{Kind: kinds[s.Source], Name: s.Source}
			submitted[audit.InstanceOf(instance)] = audit.Submission{Service: *s.Submitted, Source: from, Caller: s.Caller}
		}
	}
	return submitted, nil
}
