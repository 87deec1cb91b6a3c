//go:build linux

package soak

import (
	"fmt"
	"slices"
	"time"
)

// A service from a file may have a proxy, which is declared in the same file: as its
// sidecar_service, or as a service of its own under the ID that a sidecar would have.
const (
	proxySuffix = "-sidecar-proxy"
	// proxyPorts is added to the parent's port, so a proxy's port is its version too.
	proxyPorts = 20000
)

// alwaysProxied only change their proxy's form, so no removal of it is ever excused.
var alwaysProxied = anchors[1:3]

func (w *world) addProxy(parent *wish) {
	parent.proxy = &wish{
		id: parent.id + proxySuffix, parent: parent, port: proxyPorts + parent.port, tag: "fine",
		withdrawn: !slices.Contains(alwaysProxied, parent.id), nested: parent.id != alwaysProxied[0],
	}
	w.services[parent.proxy.id] = parent.proxy
}

// changeProxy follows a change of the parent. The caller holds mu.
func (s *soak) changeProxy(p *wish) {
	wasWithdrawn := p.withdrawn
	if !slices.Contains(alwaysProxied, p.parent.id) && s.random.IntN(2) == 0 {
		p.withdrawn = s.random.IntN(3) == 0
	}
	if p.parent.withdrawn {
		p.withdrawn = true
	}
	if wasWithdrawn {
		p.lastUnwanted = time.Now()
	}
	if p.defaultChecks {
		p.lastWithoutBeat = time.Now()
	}
	p.port, p.tag, p.extra = proxyPorts+p.parent.port, "fine", pick(s, "", "ttl", "tcp")
	if s.random.IntN(6) == 0 {
		p.tag = pick(s, badTags...)
	}
	p.nested = s.random.IntN(2) == 0
	p.defaultChecks = p.nested && s.random.IntN(4) == 0
	if p.isSidecar() && (slices.Contains(badTags, p.tag) || slices.Contains(badTags, p.parent.tag)) {
		s.world.refused[version{p.id, p.port}] = true
		s.world.refused[version{p.parent.id, p.parent.port}] = true
	}
}

func (w *wish) isSidecar() bool { return w != nil && w.nested && !w.withdrawn }

// followsARefusal is true of a proxy whose parent is not allowed. The parent is
// retained with any sidecar that it had, so nothing new can be demanded of that ID.
func (w *world) followsARefusal(p *wish) bool {
	return p.parent != nil && !p.parent.withdrawn && !w.allows(p.parent)
}

// sidecarBlock goes inside the parent's definition.
func (s *soak) sidecarBlock(p *wish) string {
	if !p.isSidecar() {
		return ""
	}
	return fmt.Sprintf(" connect {\n sidecar_service {\n%s }\n }\n", s.fields(p))
}

// standaloneBlock goes after the parent's definition.
func (s *soak) standaloneBlock(p *wish) string {
	if p == nil || p.withdrawn || p.nested {
		return ""
	}
	return fmt.Sprintf("service {\n name = %q\n kind = \"connect-proxy\"\n proxy { destination_service_name = %q }\n%s}\n", p.id, p.parent.id, s.fields(p))
}
