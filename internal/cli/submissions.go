package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/provider/consul"
)

// reportedService is what a running registrar says of an instance that it has registered. Submitted is set.
type reportedService struct {
	status.Service
	source        model.SourceInfo
	consulVersion string
}

// submissions is [app.reportedServices] as an audit takes it.
func (a *app) submissions(ctx context.Context, files statusFiles, instances []consul.Instance) (map[audit.Instance]audit.Submission, error) {
	reported, err := a.reportedServices(ctx, files, instances)
	if reported == nil {
		return nil, err
	}
	submitted := map[audit.Instance]audit.Submission{}
	for at, s := range reported {
		submitted[at] = audit.Submission{Service: *s.Submitted, Source: s.source, Caller: s.Caller}
	}
	return submitted, nil
}

// request returns what hooks were asked about the instance that runs on a node, if all of that is known.
// It is not for a container, whose labels no registrar reports, nor for a check's body or arguments,
// nor while another version waits or is refused.
func (s reportedService) request(node model.Node) (_ model.Request, isWhole bool) {
	entry := model.Entry{Service: *s.Submitted, Origin: s.Origin}
	switch {
	case s.State != model.StateSynced, model.HasHiddenContent(*s.Submitted):
		return model.Request{}, false
	case s.Source == model.GatewaySource && s.Caller != nil:
		s.source = model.SourceInfo{Kind: model.GatewaySource, Name: model.GatewaySource}
		entry.Attributes = map[string]any{"address": s.Caller.Address}
		if certificate := s.Caller.Certificate; certificate != nil {
			entry.Attributes["certificate"] = certificate.Name
		}
	case s.source.Kind != "file":
		return model.Request{}, false
	}
	env := model.Environment{Node: node, ConsulVersion: s.consulVersion, Agentless: s.Node != ""}
	req := admit.Request(s.source, entry, env)
	req.Caller = s.Caller
	return req, true
}

// reportedServices asks a running registrar what was submitted, and by whom, for those of the instances
// that it has registered. It asks nobody if no instance has a registrar's marks.
func (a *app) reportedServices(
	ctx context.Context, files statusFiles, instances []consul.Instance,
) (map[audit.Instance]reportedService, error) {
	// A fleet's member marks its own registration, which nobody has submitted.
	if !slices.ContainsFunc(instances, func(i consul.Instance) bool { return audit.IsMarked(i) && !audit.IsExcepted(i) }) {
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
	providers := map[string]status.Provider{}
	for _, p := range answer.Providers {
		providers[p.Name] = p
	}
	kinds := map[string]string{}
	for _, source := range answer.Sources {
		kinds[source.Name] = source.Kind
	}
	listed := map[model.Key]consul.Instance{}
	for _, i := range instances {
		listed[model.NewKey(i.Node.Name, i.Service.Namespace, i.Service.ID)] = i
	}
	reported := map[audit.Instance]reportedService{}
	for _, s := range answer.Services {
		instance := listed[model.NewKey(cmp.Or(s.Node, providers[s.Provider].Node), s.Namespace, s.ID)]
		// Another source or owner may have the ID, and what it has registered was not submitted here.
		owner, source := instance.Service.Owner()
		if s.Submitted != nil && !s.Recovered && owner == answer.Owner && source == s.Source {
			from := model.SourceInfo{Kind: kinds[s.Source], Name: s.Source}
			reported[audit.InstanceOf(instance)] = reportedService{s, from, providers[s.Provider].Version}
		}
	}
	return reported, nil
}
