package modern

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"reflect"
	"slices"
)

// registerChanges registers a service as a recent agent does, which takes what is sent unchanged to be in the catalog already.
func (c *call) registerChanges(s object) *answer {
	refused := c.registerService(s)
	if id := cmp.Or(text(s, "ID"), text(s, "Name")); refused == nil {
		c.syncOnlyChanges(id)
		if child(child(s, "Connect"), "SidecarService") != nil {
			c.syncOnlyChanges(id + "-sidecar-proxy")
		}
	}
	return refused
}

// syncOnlyChanges puts the catalog back as it was if a registration changes nothing of an instance, since the real agent sends it anyway.
func (c *call) syncOnlyChanges(realID string) {
	onAgent := c.onAgent(realID)
	if onAgent == nil {
		return
	}
	name := text(child(onAgent, "Service"), "Service")
	var self object
	c.askReal(http.MethodGet, "agent/self", nil, &self)
	node := text(child(self, "Config"), "NodeName")
	before, isKnown := c.inCatalog(node, name, realID)
	c.afterwards = append(c.afterwards, func() {
		if !isKnown || !reflect.DeepEqual(onAgent, c.onAgent(realID)) {
			return
		}
		switch after, _ := c.inCatalog(node, name, realID); {
		case reflect.DeepEqual(before, after):
		case before == nil:
			c.askReal(http.MethodPut, "catalog/deregister", object{"Node": node, "ServiceID": realID}, nil)
		default:
			c.askReal(http.MethodPut, "catalog/register", before, nil)
		}
	})
}

// onAgent returns an instance with its checks by ID, or nil.
func (c *call) onAgent(realID string) object {
	var health object
	c.askReal(http.MethodGet, "agent/health/service/id/"+realID, nil, &health)
	if child(health, "Service") == nil {
		return nil
	}
	checks := object{}
	for _, check := range children(health, "Checks") {
		checks[text(check, "CheckID")] = check
	}
	return object{"Service": child(health, "Service"), "Checks": checks}
}

// inCatalog returns the body that would write an instance as the catalog has it, or nil if it has none.
func (c *call) inCatalog(node, name, realID string) (_ object, isKnown bool) {
	var entries []object
	isKnown = c.askReal(http.MethodGet, "health/service/"+name, nil, &entries)
	for _, entry := range entries {
		if text(child(entry, "Node"), "Node") == node && text(child(entry, "Service"), "ID") == realID {
			checks := slices.DeleteFunc(children(entry, "Checks"), func(check object) bool { return text(check, "ServiceID") == "" })
			for _, check := range checks {
				take(check, "Definition")
			}
			return object{"Node": node, "SkipNodeUpdate": true, "Service": child(entry, "Service"), "Checks": checks}, true
		}
	}
	return nil, isKnown
}

// askReal calls the real agent with every right, and reports whether it has answered with JSON. Any server may answer a read.
func (c *call) askReal(method, path string, body object, answer any) bool {
	target := *c.real
	target.Path, target.RawQuery = "/v1/"+path, "stale"
	req, _ := http.NewRequestWithContext(c.r.Context(), method, target.String(), bytes.NewReader(encode(body)))
	req.Header.Set("X-Consul-Token", c.rootToken)
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return false
	}
	defer func() { _ = resp.Body.Close() }()
	return json.NewDecoder(resp.Body).Decode(&answer) == nil
}
