package modern

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"strings"
)

// storeEntry keeps the defaults for proxies, whose newer fields the real agent would refuse.
func (c *call) storeEntry(entry object) *answer {
	kind := text(entry, "Kind")
	if kind != "proxy-defaults" && kind != "service-defaults" {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries[kind+"/"+text(entry, "Name")] = clone(entry)
	return success(true)
}

func (c *call) entry(kind, name string) object {
	c.mu.Lock()
	defer c.mu.Unlock()
	return clone(c.entries[kind+"/"+name])
}

// fill gives an object those of some fields that it lacks.
func fill(o, defaults object, names ...string) {
	for _, name := range names {
		if isEmpty(get(o, name)) && !isEmpty(get(defaults, name)) {
			set(o, name, get(defaults, name))
		}
	}
}

func mergeConfig(o, defaults object) {
	config := object{}
	maps.Copy(config, defaults)
	maps.Copy(config, child(o, "Config"))
	if len(config) > 0 {
		set(o, "Config", config)
	}
}

// merged returns a proxy as an agent lists it: with central defaults, and without what it never gives back.
func (c *call) merged(proxy, scope object) object {
	global := c.entry("proxy-defaults", "global")
	service := c.entry("service-defaults", string(withoutPrefixes([]byte(text(proxy, "DestinationServiceName")))))
	for _, defaults := range []object{service, global} {
		fill(proxy, defaults, "Expose", "AccessLogs", "Mode", "MeshGateway", "TransparentProxy")
	}
	mergeConfig(proxy, child(global, "Config"))
	take(proxy, "EnvoyExtensions", "LocalServicePorts")

	central := map[string]bool{}
	for _, override := range children(child(service, "UpstreamConfig"), "Overrides") {
		central[text(override, "Name")] = true
	}
	if !isEmpty(get(child(service, "UpstreamConfig"), "Defaults")) || !isEmpty(get(proxy, "MeshGateway")) {
		central["*"] = true
	}
	var upstreams, added []object
	for _, u := range children(proxy, "Upstreams") {
		set(u, "DestinationType", cmp.Or(text(u, "DestinationType"), "service"))
		fill(u, object{"DestinationNamespace": scope["Namespace"], "DestinationPartition": scope["Partition"]}, "DestinationNamespace", "DestinationPartition")
		if global != nil || service != nil {
			fill(u, proxy, "MeshGateway")
			mergeConfig(u, object{"protocol": cmp.Or(text(child(global, "Config"), "protocol"), "tcp")})
			delete(child(u, "Config"), "mesh_gateway")
		}
		delete(central, text(u, "DestinationName"))
		upstreams = append(upstreams, u)
	}
	for name := range central {
		if text(proxy, "Mode") == "transparent" {
			u := object{"DestinationName": name, "Config": object{"protocol": "tcp"}, "MeshGateway": object{}}
			if !strings.HasPrefix(c.path, "agent/") { // only the catalog tells
				u["CentrallyConfigured"] = true
			}
			added = append(added, u)
		}
	}
	rand.Shuffle(len(added), func(i, j int) { added[i], added[j] = added[j], added[i] })
	if all := append(upstreams, added...); len(all) > 0 {
		set(proxy, "Upstreams", all)
	}
	return proxy
}
