package modern

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// unchanged is the edit of an answer that only has prefixes to lose.
func unchanged(tree any, _ *http.Response) any { return tree }

func (c *call) presentSelf(tree any, _ *http.Response) any {
	self := asObject(tree)
	config := child(self, "Config")
	config["Version"], config["PrimaryDatacenter"] = c.version, config["Datacenter"]
	if c.isEnterprise() {
		config["Partition"] = c.ownPartition()
	}
	c.presentObject(child(self, "Meta"))
	return self
}

// presentListing tells a caller with a token whether ACLs have hidden some of the agent's services or checks.
func (c *call) presentListing(tree any, resp *http.Response) any {
	if c.rootToken != "" && c.token != "" && c.token != c.rootToken && !c.r.URL.Query().Has("filter") {
		for id := range c.held(strings.TrimPrefix(c.path, "agent/")) {
			if c.isShown(id) && asObject(tree)[id] == nil {
				resp.Header.Set("X-Consul-Results-Filtered-By-ACLs", "true")
			}
		}
	}
	return c.presentAll(tree, resp)
}

func (c *call) presentResults(tree any, resp *http.Response) any {
	for _, failure := range children(asObject(tree), "Errors") {
		failure["What"] = c.withLackingToken(text(failure, "What"))
	}
	return c.presentAll(tree, resp)
}

// isShown reports whether an answer has what the real agent knows by a name or an ID.
func (c *call) isShown(realName string) bool {
	namespace := namespaceIn(realName)
	isSynced := strings.HasPrefix(c.path, "agent/") || c.exists(namespace) // an agent takes a namespace that the servers refuse
	return c.namespace == "" || isSynced && (c.namespace == "*" || c.namespace == namespace || c.path == "txn")
}

func (c *call) presentNames(tree any, _ *http.Response) any {
	maps.DeleteFunc(asObject(tree), func(name string, _ any) bool { return !c.isShown(name) })
	return tree
}

func (c *call) presentAll(tree any, _ *http.Response) any {
	shown, _ := c.present(tree)
	return shown
}

// present edits every service and check in a tree, and leaves out those of other namespaces.
func (c *call) present(tree any) (_ any, isShown bool) {
	switch tree := tree.(type) {
	case []any:
		shown := []any{}
		for _, item := range tree {
			if item, isShown := c.present(item); isShown {
				shown = append(shown, item)
			}
		}
		return shown, true
	case object:
		return tree, c.presentObject(tree)
	}
	return tree, true
}

func (c *call) presentObject(o object) (isShown bool) {
	id, _ := o["ID"].(string)
	name, _ := o["Service"].(string)
	checkID, _ := o["CheckID"].(string)
	serviceID, _ := o["ServiceID"].(string)
	switch {
	case checkID != "":
		c.presentCheck(c.withScope(o, namespaceIn(checkID)), checkID)
		return c.isShown(checkID) || serviceID == "" && !strings.HasPrefix(c.path, "agent/")
	case id != "" && name != "":
		c.presentService(c.withScope(o, namespaceIn(id)))
		return c.isShown(id)
	case serviceID != "": // as catalog/service lists it
		c.presentInstance(c.withScope(o, namespaceIn(serviceID)))
		return c.isShown(serviceID)
	case o["consul-network-segment"] != nil && c.since("1.16"): // the meta of an agent's node
		o["consul-version"] = strings.TrimSuffix(c.version, "+ent")
	}
	for key, value := range o {
		if o[key], isShown = c.present(value); !isShown && key == "Service" {
			return false
		} else if !isShown {
			delete(o, key)
		}
	}
	return true
}

func (c *call) presentCheck(check object, realID string) {
	if !strings.HasPrefix(c.path, "agent/health/") {
		c.mu.Lock()
		defer c.mu.Unlock()
		check["Interval"], check["Timeout"], check["ExposedPort"] = "", "", 0
		maps.Copy(check, c.checks[realID])
	}
}

// presentInstance is presentService for an object whose names start with "Service".
func (c *call) presentInstance(instance object) {
	s := object{"Namespace": instance["Namespace"]}
	for _, name := range []string{"Kind", "Meta", "Port", "Proxy", "Connect", "TaggedAddresses"} {
		s[name] = instance["Service"+name]
	}
	c.presentService(s)
	instance["ServicePort"], instance["ServiceSocketPath"], instance["ServiceLocality"] = 0, "", nil
	for name, value := range s {
		if name != "Namespace" && value != nil {
			instance["Service"+name] = value
		}
	}
	c.presentObject(child(instance, "NodeMeta"))
}

func (c *call) presentService(s object) {
	meta := child(s, "Meta")
	c.mu.Lock()
	kept := clone(c.fields[text(meta, fieldsKey)])
	c.mu.Unlock()
	delete(meta, fieldsKey)

	proxy := object{}
	maps.Copy(proxy, child(s, "Proxy")) // with the defaults of a sidecar
	for name, value := range child(kept, "Proxy") {
		if !isEmpty(value) {
			set(proxy, name, value)
		}
	}
	maps.Copy(s, kept)
	delete(s, "Proxy")
	if kind := text(s, "Kind"); slices.Contains([]string{"connect-proxy", "mesh-gateway", "terminating-gateway", "ingress-gateway", "api-gateway"}, kind) {
		for _, always := range []string{"Expose", "MeshGateway"} {
			if get(proxy, always) == nil {
				proxy[always] = object{}
			}
		}
		s["Proxy"] = c.merged(proxy, c.withScope(object{}, text(s, "Namespace")))
	} else if !strings.HasPrefix(c.path, "agent/") {
		s["Proxy"] = object{"Mode": "", "Expose": object{}, "MeshGateway": object{}}
	}
	if text(s, "Kind") == "connect-proxy" || get(child(s, "Connect"), "Native") == true {
		addresses := object{"consul-virtual": object{"Address": "240.0.0.1", "Port": number(s, "Port")}}
		maps.Copy(addresses, child(s, "TaggedAddresses"))
		s["TaggedAddresses"] = addresses
	}
	if strings.HasPrefix(c.path, "agent/") {
		s["Datacenter"] = cmp.Or(text(s, "Datacenter"), "dc1")
	}
	if !strings.HasPrefix(c.path, "agent/") && number(s, "Port") == 0 || kept["Ports"] != nil && strings.HasPrefix(c.path, "catalog/node") {
		delete(s, "Port")
	}
}
