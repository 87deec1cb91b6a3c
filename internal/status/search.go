package status

import (
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Select returns the services with an ID or a name, in any case, each with its detail.
func (s Status) Select(idOrName string) []Service {
	found := []Service{}
	for _, service := range s.Services {
		if service.IsCalled(idOrName) {
			found = append(found, service.WithDetail())
		}
	}
	return found
}

// IsCalled reports whether the service has an ID or a name, in any case and in any of its versions.
func (s Service) IsCalled(idOrName string) bool {
	return slices.ContainsFunc(s.names(), func(name string) bool { return strings.EqualFold(name, idOrName) })
}

// WithTag returns the labels of the services that have a tag.
func (s Status) WithTag(tag string) (labels []string) {
	for _, service := range s.Services {
		if slices.ContainsFunc(service.tags(), func(own string) bool { return strings.EqualFold(own, tag) }) {
			labels = append(labels, service.Label())
		}
	}
	return labels
}

func (s Service) names() []string {
	names := []string{s.ID, s.Label(), s.Name}
	for _, version := range s.versions() {
		names = append(names, version.Name)
	}
	return names
}

// tags are redacted, so that no search can spell out a secret.
func (s Service) tags() (tags []string) {
	for _, version := range s.versions() {
		for _, tag := range version.Tags {
			if !slices.Contains(tags, tag) {
				tags = append(tags, redact.Text(tag))
			}
		}
	}
	return tags
}

// How well a word fits a service, best first.
const (
	isName = iota
	isTag
	startsName
	inName
	inOtherText
	noFit
)

// Search returns the services that fit every word of a query, the best first and else in their order.
// The words is:CONDITION, is:outdated and source:NAME must fit exactly.
func (s Status) Search(query string) []Service {
	words := strings.Fields(strings.ToLower(query))
	if len(words) == 0 {
		return s.Services
	}
	var byFit [noFit][]int
services:
	for i, service := range s.Services {
		best := inOtherText
		for _, word := range words {
			fit := service.fit(word)
			if fit == noFit {
				continue services
			}
			best = min(best, fit)
		}
		byFit[best] = append(byFit[best], i)
	}
	order := slices.Concat(byFit[:]...)
	found := make([]Service, len(order))
	for place, i := range order {
		found[place] = s.Services[i]
	}
	return found
}

// fit takes a word in lower case.
func (s Service) fit(word string) int {
	fitIf := func(holds bool) int {
		if holds {
			return inOtherText
		}
		return noFit
	}
	if condition, ok := strings.CutPrefix(word, "is:"); ok {
		isHidden := condition == "outdated" && s.Outdated || Condition(condition) == ProbeFailing && s.HasFailingProbe()
		return fitIf(Condition(condition) == s.Condition || isHidden)
	} else if source, ok := strings.CutPrefix(word, "source:"); ok {
		return fitIf(strings.EqualFold(source, s.Source))
	}
	best, tags := noFit, s.tags()
	for _, name := range s.names() {
		switch name = strings.ToLower(name); {
		case name == word:
			return isName
		case strings.HasPrefix(name, word):
			best = min(best, startsName)
		case strings.Contains(name, word):
			best = min(best, inName)
		}
	}
	if slices.ContainsFunc(tags, func(tag string) bool { return strings.EqualFold(tag, word) }) {
		return isTag
	} else if best != noFit {
		return best
	}
	texts := append(tags, s.Source, s.Origin, string(s.State), string(s.Condition), string(s.Health), s.Note())
	for _, probe := range s.Probes {
		texts = append(texts, probe.String())
	}
	return fitIf(slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), word) }))
}
