package admin

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"github.com/policy-registrar/registrar/internal/datacenter"
)

// The lists of the fleet's page, as its parameter "view" names them.
const (
	viewTeams, viewMembers, viewServices, viewHooks, viewFindings = "teams", "members", "services", "hooks", "findings"
	viewStale, viewExemptions, viewNodes, viewClaims              = "stale", "exemptions", "nodes", "claims"
)

var views = []string{viewTeams, viewMembers, viewServices, viewHooks, viewFindings, viewStale, viewExemptions, viewNodes, viewClaims}

// narrowings are the parameters that say what is shown, each with the lists that it can narrow.
var narrowings = map[string][]string{
	"why": {}, "is": {viewServices, viewFindings}, "team": {viewServices, viewFindings, viewExemptions},
	"node": {viewMembers, viewServices, viewFindings, viewStale}, "member": {viewServices}, "hook": {viewFindings},
	"release": {viewMembers}, "phase": {viewMembers},
}

// address is what a request asks of the fleet's page.
type address struct {
	datacenter.Filter
	// Why is a service's name.
	Why string
	// Release and Phase pick members. Release is a short digest.
	Release, Phase string
	// lists are those to show. One that is alone has pages, and of several each shows its first rows.
	lists []string
	page  int
	// query has the narrowings, the view and the search.
	query url.Values
}

func parseAddress(query url.Values) (address, error) {
	a := address{
		Filter: datacenter.Filter{
			Trait: datacenter.Trait(query.Get("is")), Node: query.Get("node"), Member: query.Get("member"), Words: datacenter.WordsOf(query.Get("q")),
		},
		Why: query.Get("why"), Release: query.Get("release"), Phase: query.Get("phase"), lists: slices.Clone(views), query: url.Values{},
	}
	if query.Has("team") {
		a.Team = new(query.Get("team"))
	}
	if query.Has("hook") {
		a.Hook = new(query.Get("hook"))
	}
	keep := func(lists ...string) {
		a.lists = slices.DeleteFunc(a.lists, func(list string) bool { return !slices.Contains(lists, list) })
	}
	for name, lists := range narrowings {
		if query.Get(name) != "" || query.Has(name) && (name == "team" || name == "hook") {
			a.query.Set(name, query.Get(name))
			keep(lists...)
		}
	}
	if a.Trait.IsOfFindings() {
		keep(viewFindings)
	} else if a.Trait != "" {
		keep(viewServices)
	}
	view := query.Get("view")
	if view != "" {
		a.query.Set("view", view)
		keep(view)
	}
	if len(a.Words) > 0 {
		a.query.Set("q", query.Get("q"))
	}

	var err error
	switch a.page, err = strconv.Atoi(cmp.Or(query.Get("page"), "1")); {
	case err != nil || a.page < 1:
		return a, fmt.Errorf("page is %q, and must be a number from 1", query.Get("page"))
	case view != "" && !slices.Contains(views, view):
		return a, fmt.Errorf("view is %q, and must be one of %v", view, views)
	case a.Trait != "" && !slices.Contains(datacenter.Traits, a.Trait):
		return a, fmt.Errorf("is has %q, and must have one of %v", a.Trait, datacenter.Traits)
	case a.Phase != "" && !slices.Contains(phaseNames, a.Phase):
		return a, fmt.Errorf("phase is %q, and must be one of %v", a.Phase, phaseNames)
	case len(a.lists) == 0 && a.Why == "":
		return a, fmt.Errorf("no list has all of the parameters %v", slices.Sorted(maps.Keys(a.query)))
	}
	return a, nil
}

// IsHome reports whether nothing is narrowed or searched.
func (a address) IsHome() bool { return len(a.query) == 0 }

// IsOneList reports whether one list is shown, page by page.
func (a address) IsOneList() bool { return len(a.lists) <= 1 }

// With is this address with more parameters, from its first page.
func (a address) With(pairs ...string) string { return linkFrom(maps.Clone(a.query), pairs...) }

// Page is the number of the page that was asked for.
func (a address) Page() string { return strconv.Itoa(a.page) }

// parameter is one narrowing, with the address that lacks it.
type parameter struct{ Name, Value, Words, Without string }

// Parameters are all but the search.
func (a address) Parameters() (all []parameter) {
	for _, name := range slices.Sorted(maps.Keys(a.query)) {
		value, others := a.query.Get(name), maps.Clone(a.query)
		others.Del(name)
		words := name + " " + value
		switch {
		case name == "q":
			continue
		case name == "is":
			words = traitLabels[a.Trait].words
		case name == "view":
			words = value
		case name == "phase":
			words = phaseLabels[slices.Index(phaseNames, value)]
		case name == "team" && value == "":
			words = "no team"
		case name == "hook" && value == "":
			words = "registrar itself"
		}
		all = append(all, parameter{name, value, words, linkFrom(others)})
	}
	return all
}
