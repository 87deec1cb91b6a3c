package localapi

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/provider/local"
)

func (a *api) addReads() {
	const leader = NodeAddress + ":8300"
	for pattern, value := range map[string]any{
		"status/leader": leader, "status/peers": []string{leader}, "catalog/datacenters": []string{a.node.Datacenter}, "catalog/nodes": []object{a.nodeJSON()},
		"agent/self": object{
			"Config": object{"NodeName": a.node.Name, "NodeID": a.NodeID(), "Datacenter": a.node.Datacenter, "Server": true, "Version": "registrar"},
			"Member": object{"Name": a.node.Name, "Addr": NodeAddress}, "Meta": object{}, "DebugConfig": object{"HTTPMaxConnsPerClient": 10000},
		},
	} {
		a.read(pattern, func(*http.Request) (any, error) { return value, nil })
	}
	for pattern, answer := range map[string]func(*http.Request) (any, error){
		"agent/services": a.agentServices, "agent/checks": a.agentChecks, "agent/service/{id...}": a.agentService,
		"agent/health/service/id/{id...}": a.agentHealth, "catalog/services": a.catalogServices, "catalog/service/{name...}": a.catalogService,
		"health/service/{name...}": a.healthService, "health/checks/{name...}": a.healthChecks, "health/state/{state}": a.healthChecks, "health/node/{node}": a.healthChecks,
	} {
		a.read(pattern, answer)
	}
}

func (a *api) nodeJSON() object {
	return object{"ID": a.NodeID(), "Node": a.node.Name, "Address": NodeAddress, "Datacenter": a.node.Datacenter, "TaggedAddresses": object{}, "Meta": object{}}
}

func (a *api) checksJSON(listing model.Listing, keep func(model.CheckState) bool) []object {
	services := map[string]model.Service{}
	for _, s := range listing.Services {
		services[s.ID] = s
	}
	checks := []object{}
	for _, c := range listing.Checks {
		if keep(c) {
			checks = append(checks, consulwire.ListCheck(a.node.Name, services[c.ServiceID], c))
		}
	}
	return checks
}

func every(model.CheckState) bool { return true }

func (a *api) agentServices(r *http.Request) (any, error) {
	listing, err := a.List(r.Context())
	services := object{}
	for _, s := range listing.Services {
		services[s.ID] = consulwire.ListService(s)
	}
	return services, err
}

func (a *api) agentChecks(r *http.Request) (any, error) {
	listing, err := a.List(r.Context())
	checks := object{}
	for _, c := range a.checksJSON(listing, every) {
		checks[c["CheckID"].(string)] = c
	}
	return checks, err
}

func (a *api) one(r *http.Request) (model.Listing, error) {
	listing, err := a.Get(r.Context(), model.Ref{ID: r.PathValue("id")})
	if err == nil && len(listing.Services) == 0 {
		err = fmt.Errorf("%w service: %s not found", local.ErrNotFound, r.PathValue("id"))
	}
	return listing, err
}

func (a *api) agentService(r *http.Request) (any, error) {
	listing, err := a.one(r)
	if err != nil {
		return nil, err
	} else if r.URL.Query().Has("hash") {
		return withStatus{http.StatusNotImplemented, object{"Error": "registrar's built-in catalog blocks by index, not by hash"}}, nil
	}
	return consulwire.ListService(listing.Services[0]), nil
}

func (a *api) agentHealth(r *http.Request) (any, error) {
	listing, err := a.one(r)
	if err != nil {
		return nil, err
	}
	own := Instances(a.Named(listing.Services[0].Name))
	health := model.Critical
	if i := slices.IndexFunc(own, func(in Instance) bool { return in.ID == listing.Services[0].ID }); i >= 0 {
		health = own[i].Health()
	}
	status := map[model.Health]int{model.Passing: http.StatusOK, model.Warning: http.StatusTooManyRequests, model.Critical: http.StatusServiceUnavailable}[health]
	return withStatus{status, object{"AggregatedStatus": health, "Service": consulwire.ListService(listing.Services[0]), "Checks": a.checksJSON(listing, every)}}, nil
}

func (a *api) catalogServices(r *http.Request) (any, error) {
	listing, err := a.List(r.Context())
	tags := map[string][]string{}
	for _, s := range listing.Services {
		tags[s.Name] = append(tags[s.Name], s.Tags...)
	}
	for name, all := range tags {
		slices.Sort(all)
		tags[name] = append([]string{}, slices.Compact(all)...)
	}
	return tags, err
}

func (a *api) tagged(r *http.Request) []Instance {
	return slices.DeleteFunc(Instances(a.Named(r.PathValue("name"))), func(in Instance) bool { return !in.HasTags(r.URL.Query()["tag"]...) })
}

func (a *api) catalogService(r *http.Request) (any, error) {
	entries := []object{}
	for _, in := range a.tagged(r) {
		entry := a.nodeJSON()
		entry["NodeMeta"] = entry["Meta"]
		delete(entry, "Meta")
		for name, value := range consulwire.ListService(in.Service) {
			entry["Service"+strings.Replace(name, "Service", "Name", 1)] = value
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func (a *api) healthService(r *http.Request) (any, error) {
	query := r.URL.Query()
	onlyPassing, err := strconv.ParseBool(cmp.Or(query.Get("passing"), strconv.FormatBool(query.Has("passing"))))
	if err != nil {
		return nil, fmt.Errorf("%w: passing must be true or false", model.ErrRefused)
	}
	entries := []object{}
	for _, in := range a.tagged(r) {
		if !onlyPassing || in.Health() == model.Passing {
			checks := a.checksJSON(model.Listing{Services: []model.Service{in.Service}, Checks: in.States}, every)
			entries = append(entries, object{"Node": a.nodeJSON(), "Service": consulwire.ListService(in.Service), "Checks": checks})
		}
	}
	return entries, nil
}

// healthChecks lists the checks of a service, in a state, or on the node.
func (a *api) healthChecks(r *http.Request) (any, error) {
	if name := r.PathValue("name"); name != "" {
		return a.checksJSON(a.Named(name), func(c model.CheckState) bool { return c.ServiceID != "" }), nil
	}
	listing, err := a.List(r.Context())
	state, node := cmp.Or(r.PathValue("state"), "any"), cmp.Or(r.PathValue("node"), a.node.Name)
	return a.checksJSON(listing, func(c model.CheckState) bool {
		return (state == "any" || state == string(c.Status)) && strings.EqualFold(node, a.node.Name)
	}), err
}
