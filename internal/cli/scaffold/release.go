package scaffold

import (
	"bytes"
	"maps"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/baseline"
	"github.com/policy-registrar/registrar/internal/claims"
)

// Release is the draft of a first release, made to fit the services that run.
type Release struct {
	Teams []Team
	// Sources are those that may act for every team, until people say who acts for which.
	Sources []string
	// HasRoutes is set if any service has a tag for Traefik or Fabio.
	HasRoutes, ExposedByDefault bool
	// Shared are the keys that several holders have today.
	Shared []string
}

// DraftRelease drafts all but the hosts and the shared keys, which [Release.TakeClaims] adds.
func DraftRelease(services []model.Service, sources []string) *Release {
	r := &Release{Teams: draftTeams(services), Sources: sortedSet(sources)}
	for _, s := range services {
		has := func(prefix string) bool {
			return slices.ContainsFunc(s.Tags, func(tag string) bool {
				return strings.HasPrefix(strings.ToLower(tag), prefix)
			})
		}
		r.HasRoutes = r.HasRoutes || has("traefik.") || has("urlprefix-")
		r.ExposedByDefault = r.ExposedByDefault || has("traefik.") && !has("traefik.enable=")
	}
	return r
}

// TakeClaims gives each team the hosts that it serves, and shares the keys that have more than one holder.
// The claims are those of the running services, under the draft as it was.
func (r *Release) TakeClaims(made []model.Claim) {
	shares, shared, hosts := map[string][]claims.Share{}, map[string]bool{}, map[string][]string{}
	for _, c := range made {
		if strings.Contains(c.Partial, "path") { // a team that is given the host no longer claims the paths above its own
			continue
		}
		share := claims.ShareOf(c)
		if slices.ContainsFunc(shares[c.Key], share.Excludes) {
			shared[c.Key] = true
		}
		if !slices.Contains(shares[c.Key], share) {
			shares[c.Key] = append(shares[c.Key], share)
		}
		route, isHost := strings.CutPrefix(c.Key, "host ")
		route, _, _ = strings.Cut(route, " on ")
		// A wildcard in a team's list would cover other teams' hosts. The baseline tolerates it for the one service.
		if host, _, _ := strings.Cut(route, "/"); isHost && !strings.ContainsAny(host, "*?") {
			hosts[c.Holder] = append(hosts[c.Holder], host)
		}
	}
	r.Shared = slices.Sorted(maps.Keys(shared))
	for i, team := range r.Teams {
		r.Teams[i].Hosts = append([]string{}, sortedSet(hosts[team.Name])...)
	}
}

// Config returns the text of registrar.hcl.
func (r *Release) Config() ([]byte, error) { return render("registrar.hcl.tmpl", r) }

// examples are what the table cases are about. Each is empty if nothing that runs fits.
type examples struct {
	// Service is a name of Team that breaks no rule.
	Service, Team string
	// Host is one that Team may not serve.
	Host string
}

var plainName = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?$`)

// Cases returns the text of a file of table cases, which pass with or without the baseline.
func (r *Release) Cases() ([]byte, error) {
	var hosts []string
	for _, team := range r.Teams {
		hosts = append(hosts, team.Hosts...)
	}
	var e examples
	for _, team := range r.Teams {
		service := slices.IndexFunc(team.services, func(name string) bool {
			return plainName.MatchString(name) && !strings.Contains(name, ".") && name != "consul"
		})
		if service < 0 || e.Host != "" {
			continue
		}
		e = examples{Service: team.services[service], Team: team.Name}
		for _, host := range hosts {
			if plainName.MatchString(host) && !slices.Contains(team.Hosts, host) {
				e.Host = host
			}
		}
	}
	return render("release_test.hcl.tmpl", e)
}

func render[T any](name string, data T) ([]byte, error) {
	list := func(items []string) string {
		quoted := make([]string, len(items))
		for i, item := range items {
			quoted[i] = baseline.Quote(item)
		}
		return "[" + strings.Join(quoted, ", ") + "]"
	}
	functions := template.FuncMap{"quote": baseline.Quote, "list": list}
	t, err := template.New(name).Funcs(functions).ParseFS(templates, "templates/release/"+name)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = t.Execute(&text, data)
	return text.Bytes(), err
}
