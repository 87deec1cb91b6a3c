package modern

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
)

func (c *call) presentSelf(tree any, _ *http.Response) any {
	self := asObject(tree)
	config := child(self, "Config")
	config["Version"], self["xDS"] = c.version, object{"Port": -1, "Ports": object{"Plaintext": -1, "TLS": -1}, "SupportedProxies": object{"envoy": []string{"1.25.11"}}}
	if c.isEnterprise() {
		config["Partition"] = "default"
	}
	return self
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
		delete(child(c.withScope(o, namespaceIn(serviceID)), "ServiceMeta"), fieldsKey)
		return c.isShown(serviceID)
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
	if strings.HasPrefix(c.path, "agent/checks") {
		c.mu.Lock()
		defer c.mu.Unlock()
		maps.Copy(check, c.checks[realID])
	}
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
		s["Proxy"] = c.merged(proxy, c.withScope(object{}, text(s, "Namespace")))
	}
	if text(s, "Kind") == "connect-proxy" || get(child(s, "Connect"), "Native") == true {
		addresses := object{"consul-virtual": object{"Address": "240.0.0.1", "Port": number(s, "Port")}}
		maps.Copy(addresses, child(s, "TaggedAddresses"))
		s["TaggedAddresses"] = addresses
	}
	if strings.HasPrefix(c.path, "agent/") {
		s["Datacenter"] = cmp.Or(text(s, "Datacenter"), "dc1")
	}
	if kept["Ports"] != nil && strings.HasPrefix(c.path, "catalog/node") {
		delete(s, "Port")
	}
}
