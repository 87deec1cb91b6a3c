package status

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Select is Called, with the detail of each service.
func (s Status) Select(idOrName string) []Service {
	found := s.Called(idOrName)
	for i := range found {
		found[i] = found[i].WithDetail()
	}
	return found
}

// Called returns the services with an ID or a name, in any case, and first those with that ID.
// If there is none, it returns those whose sidecar has it.
func (s Status) Called(idOrName string) []Service {
	var exact, named, parents []Service
	for _, service := range s.Services {
		switch {
		case service.HasLabel(idOrName):
			exact = append(exact, service)
		case service.IsCalled(idOrName):
			named = append(named, service)
		case slices.ContainsFunc(service.sidecarNames(), func(name string) bool { return strings.EqualFold(name, idOrName) }):
			parents = append(parents, service)
		}
	}
	if len(exact)+len(named) == 0 {
		return append([]Service{}, parents...)
	}
	return append(exact, named...)
}

// HasLabel reports whether a text names this very instance, in any case.
func (s Service) HasLabel(text string) bool { return strings.EqualFold(s.Label(), text) }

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

func (s Service) sidecarNames() (names []string) {
	for _, version := range s.versions() {
		if sidecar := version.Sidecar(); sidecar != nil {
			names = append(names, sidecar.ID, sidecar.Name)
		}
	}
	return names
}

// places are the addresses and ports of the service and its sidecar, each alone and joined. They are redacted as the tags are.
func (s Service) places() (places []string) {
	for _, version := range s.versions() {
		for v := version; v != nil; v = v.Sidecar() {
			shown := model.Service{Address: cmp.Or(v.Address, s.NodeAddress), Port: v.Port, SocketPath: v.SocketPath, TaggedAddresses: v.TaggedAddresses}.Redacted()
			places = append(places, shown.Address, strconv.Itoa(shown.Port), shown.SocketPath, net.JoinHostPort(shown.Address, strconv.Itoa(shown.Port)))
			for _, tagged := range shown.TaggedAddresses {
				places = append(places, net.JoinHostPort(tagged.Address, strconv.Itoa(tagged.Port)))
			}
			for _, named := range v.Ports {
				places = append(places, strconv.Itoa(named.Port))
			}
		}
	}
	return places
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
	isLabel = iota
	isName
	isTagOrPlace
	startsName
	inName
	inOtherText
	noFit
)

// Search returns the services that fit every word of a query, the best first and else in their order.
// The words is:CONDITION, is:outdated, is:warned and source:NAME must fit exactly.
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
		isHidden := condition == "outdated" && s.Outdated || condition == "warned" && len(s.Warnings) > 0 ||
			Condition(condition) == ProbeFailing && s.HasFailingProbe()
		return fitIf(Condition(condition) == s.Condition || isHidden)
	} else if source, ok := strings.CutPrefix(word, "source:"); ok {
		return fitIf(strings.EqualFold(source, s.Source))
	} else if s.HasLabel(word) {
		return isLabel
	}
	best, texts := noFit, append(s.tags(), s.places()...)
	for _, name := range append(s.names(), s.sidecarNames()...) {
		switch name = strings.ToLower(name); {
		case name == word:
			return isName
		case strings.HasPrefix(name, word):
			best = min(best, startsName)
		case strings.Contains(name, word):
			best = min(best, inName)
		}
	}
	if slices.ContainsFunc(texts, func(text string) bool { return strings.EqualFold(text, word) }) {
		return isTagOrPlace
	} else if best != noFit {
		return best
	}
	texts = append(append(texts, s.Warnings...), s.Source, s.Origin, string(s.State), string(s.Condition), string(s.Health), s.Note())
	for _, probe := range s.Probes {
		texts = append(texts, probe.String())
	}
	return fitIf(slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), word) }))
}

// Causes returns what sources have skipped or complain of, as far as it fits every word of a query. That may be why
// no service does. The word is:skipped fits all that is skipped, and source:NAME all of that source.
func (s Status) Causes(query string) (causes []string) {
	words := strings.Fields(strings.ToLower(query))
	if len(words) == 0 {
		return nil
	}
	for _, source := range s.Sources {
		fits := func(text string, isSkipped bool) bool {
			text = strings.ToLower(text)
			return !slices.ContainsFunc(words, func(word string) bool {
				return !strings.Contains(text, word) && word != "source:"+strings.ToLower(source.Name) && (word != "is:skipped" || !isSkipped)
			})
		}
		isExplained := map[string]bool{}
		for _, k := range source.Skipped {
			if fits(k.Origin+" "+k.Reason+" "+strings.Join(k.Names, " "), true) {
				causes, isExplained[k.Origin] = append(causes, "Skipped "+k.Origin+": "+k.Reason), true
			}
		}
		for _, p := range slices.Concat(source.Errors, source.Warnings) {
			if !isExplained[p.Origin] && fits(p.String(), false) {
				causes = append(causes, p.String())
			}
		}
	}
	return causes
}
