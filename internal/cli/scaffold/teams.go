package scaffold

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// Team is a guess at who owns which services.
type Team struct {
	Name string `json:"name"`
	// IsGuessed is set if no service names the team in its meta, so that it is only a prefix of names.
	IsGuessed bool `json:"guessed"`
	// Names are patterns. No running service fits those of two teams.
	Names []string `json:"names"`
	Hosts []string `json:"hosts"`
	// services are the names that run, in lower case and sorted.
	services []string
}

// draftTeams gives each running name to one team: the one that most of its instances have in meta.team,
// else the only one that other names with its prefix have, else a team that is named after the prefix.
func draftTeams(services []model.Service) []Team {
	stated := statedTeams(services)
	byPrefix := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(stated)) {
		prefix, _ := splitName(name)
		byPrefix[prefix] = append(byPrefix[prefix], name)
	}

	teams := map[string]Team{}
	for prefix, names := range byPrefix {
		owners := map[string]bool{}
		for _, name := range names {
			if stated[name] != "" {
				owners[stated[name]] = true
			}
		}
		fallback := prefix
		if len(owners) == 1 {
			fallback = slices.Collect(maps.Keys(owners))[0]
		}
		for _, name := range names {
			owner, pattern := cmp.Or(stated[name], fallback), name
			if _, separator := splitName(name); separator != "" && len(owners) <= 1 {
				pattern = prefix + separator + "*"
			}
			team, isKnown := teams[owner]
			team.Name, team.IsGuessed = owner, stated[name] == "" && (team.IsGuessed || !isKnown)
			team.Names, team.services = append(team.Names, pattern), append(team.services, name)
			teams[owner] = team
		}
	}

	all := []Team{}
	for _, name := range slices.Sorted(maps.Keys(teams)) {
		team := teams[name]
		team.Names, team.Hosts = sortedSet(team.Names), []string{}
		slices.Sort(team.services)
		all = append(all, team)
	}
	return all
}

// statedTeams has, for each name in lower case, the meta.team of most of its instances that have one, or "".
func statedTeams(services []model.Service) map[string]string {
	votes := map[string]map[string]int{}
	for _, s := range services {
		name := s.Name
		if s.Proxy != nil { // a sidecar goes with its parent
			name = strings.TrimSuffix(name, "-sidecar-proxy")
		}
		name = strings.ToLower(name)
		if votes[name] == nil {
			votes[name] = map[string]int{}
		}
		if team := s.Meta["team"]; team != "" {
			votes[name][team]++
		}
	}
	stated := map[string]string{}
	for name, count := range votes {
		stated[name] = ""
		for _, team := range slices.Sorted(maps.Keys(count)) {
			if count[team] > count[stated[name]] {
				stated[name] = team
			}
		}
	}
	return stated
}

// splitName cuts a name at its first separator. A name without one, or that starts with one, is its own prefix.
func splitName(name string) (prefix, separator string) {
	if i := strings.IndexAny(name, "-_."); i > 0 {
		return name[:i], name[i : i+1]
	}
	return name, ""
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
