package hooks

import (
	"cmp"

	"github.com/policy-registrar/registrar/core/model"
)

// subject is a service or its sidecar, on its way through the hooks.
type subject struct {
	isSidecar bool
	// in holds it as edited so far.
	in *Input
	// previews are what each hook in a dry run would validate, were its edits made.
	previews map[string]*Input
	// failed is set if a hook could not edit it. Later hooks would judge a service that was never meant.
	failed bool
}

func newSubject(in *Input, isSidecar bool) *subject {
	return &subject{isSidecar: isSidecar, in: in, previews: map[string]*Input{}}
}

// seenBy returns what a hook validates.
func (s *subject) seenBy(hook string) *Input { return cmp.Or(s.previews[hook], s.in) }

// showPrevious adds what is registered under the subject's ID.
func (s *subject) showPrevious(previous *model.Service) {
	s.in = s.in.withPrevious(previous)
	for hook, preview := range s.previews {
		s.previews[hook] = preview.withPrevious(previous)
	}
}

// hideProbes takes away the results, so that a verdict rests only on what would be registered.
func (s *subject) hideProbes() {
	s.in = s.in.withoutProbes()
	for hook, preview := range s.previews {
		s.previews[hook] = preview.withoutProbes()
	}
}

func (s *subject) say(list *[]model.Message, hook, text string) {
	s.add(list, model.Message{Hook: hook, Message: text})
}

func (s *subject) add(list *[]model.Message, m model.Message) {
	if s.isSidecar {
		m = m.InSidecar()
	}
	*list = append(*list, m)
}

// drop leaves out those of the rejected checks that are the subject's.
func (s *subject) drop(rejected []model.RejectedCheck) {
	ids := map[string]bool{}
	for _, r := range rejected {
		if r.Sidecar == s.isSidecar {
			ids[r.ID] = true
		}
	}
	s.in = s.in.without(ids)
	for hook, preview := range s.previews {
		s.previews[hook] = preview.without(ids)
	}
}

// join makes a service and its sidecar, which hooks edit apart, what they will be once
// registered together. It does the same for each dry run that would change either.
func (a *admission) join(parent, sidecar *subject, submitted model.Service) {
	for _, h := range a.hooks {
		if parent.previews[h.Name] != nil || sidecar.previews[h.Name] != nil {
			parent.previews[h.Name], sidecar.previews[h.Name] = joined(parent.seenBy(h.Name), sidecar.seenBy(h.Name), submitted)
		}
	}
	parent.in, sidecar.in = joined(parent.in, sidecar.in, submitted)
}

func joined(parent, sidecar *Input, submitted model.Service) (joinedParent, joinedSidecar *Input) {
	linked := link(sidecar.Service, submitted, parent.Service)
	stored := parent.Service.WithSidecar(&linked).Instances()[1].Service
	return parent.with(parent.Service.WithSidecar(&stored)), sidecar.with(stored)
}

// link points a sidecar at its parent as admitted, wherever it still points at the submitted one.
func link(sidecar, submitted, admitted model.Service) model.Service {
	sidecar.Namespace, sidecar.Partition = admitted.Namespace, admitted.Partition
	if sidecar.Proxy == nil {
		return sidecar
	}
	proxy := *sidecar.Proxy
	if proxy.DestinationServiceName == submitted.Name {
		proxy.DestinationServiceName = admitted.Name
	}
	if proxy.LocalServicePort == submitted.Port && proxy.LocalServiceSocketPath == "" {
		proxy.LocalServicePort = admitted.Port
	}
	sidecar.Proxy = &proxy
	return sidecar
}
