//go:build linux

package soak

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

// IDs say what a service is: anchors are always wanted, the other files' services come and
// go, private ones have a token of their own, clients use the gateway, and whatever starts
// with "foreign" belongs to outsiders.
const (
	contested = "foreign-contested"
	// host carries a foreign check and is in maintenance.
	host = "anchor-0"
	// lookalike is an outsider's, although it has the ID that a sidecar of host would have.
	lookalike = host + proxySuffix
)

// Tags that get a service denied, or make the plugin trap or hang.
var badTags = []string{"forbidden", "trap!", "hang~"}

// world is what the users want.
type world struct {
	services map[string]*wish
	// banned has the name that each revision of the policy denies.
	banned []string
	// refused has what must never be registered because its sidecar, or its parent, has a bad tag.
	refused map[version]bool
}

type version struct {
	id   string
	port int
}

type wish struct {
	id, folder string
	// port is the version.
	port int
	tag  string
	// extra is the type of a second check, or empty.
	extra     string
	withdrawn bool
	// unanswered is set while a client has had no clear answer, and so would try again.
	unanswered bool
	// lastUnwanted is when it was last declared again.
	lastUnwanted time.Time

	// proxy and parent link a service and its proxy.
	proxy, parent *wish
	// nested makes a proxy a sidecar_service, and defaultChecks leaves its checks to Consul.
	nested, defaultChecks bool
	// lastWithoutBeat is when the default checks last stood in place of its own.
	lastWithoutBeat time.Time
	// knownTo is the process that had read a private service when it was last declared.
	knownTo *daemon
}

func (w *wish) isClient() bool { return strings.HasPrefix(w.id, "client") }

func (w *wish) file() string { return w.folder + "/" + w.id + ".hcl" }

// allows takes a service and its sidecar together, since a denial of one is a denial of both.
func (w *world) allows(s *wish) bool {
	switch {
	case s.isSidecar():
		return w.allowsAlone(s) && w.allowsAlone(s.parent)
	case s.proxy.isSidecar():
		return w.allowsAlone(s) && w.allowsAlone(s.proxy)
	default:
		return w.allowsAlone(s)
	}
}

func (w *world) allowsAlone(s *wish) bool {
	return !slices.Contains(badTags, s.tag) && s.id != w.banned[len(w.banned)-1]
}

func ids(kind string, n int) (ids []string) {
	for i := range n {
		ids = append(ids, fmt.Sprint(kind, "-", i))
	}
	return ids
}

var anchors, volatile, clients = ids("anchor", 6), ids("volatile", 8), ids("client", 4)

func (s *soak) populate() {
	s.world.services, s.world.refused = map[string]*wish{}, map[version]bool{}
	for i, id := range slices.Concat(anchors, volatile, private, clients) {
		w := &wish{id: id, folder: []string{"a", "b"}[i%2], port: 1, tag: "fine"}
		s.world.services[id] = w
		if !w.isClient() && id != host {
			s.world.addProxy(w)
		}
		if !w.isClient() {
			s.save(w)
		}
	}
	s.write("a/contested.hcl", fmt.Sprintf(`services = [
		{ name = %q, port = 2 }, { name = "twin" }, { name = "thief", check { id = "foreign-beat", ttl = "1h" } }]`, contested))
	s.world.banned = []string{""}
	s.savePolicy()
}

// definition is one block, so every part of it that is cut short is invalid.
func (s *soak) definition(w *wish) string {
	return fmt.Sprintf("service {\n name = %q\n%s%s}\n", w.id, s.fields(w), s.sidecarBlock(w.proxy))
}

// fields are what services and proxies of either form have in common.
func (s *soak) fields(w *wish) string {
	text := fmt.Sprintf(" port = %d\n tags = [%q]\n", w.port, w.tag)
	if w.isPrivate() && !w.nested { // a sidecar inherits it
		text += fmt.Sprintf(" token = %q\n", s.tokens.private[strings.TrimSuffix(w.id, proxySuffix)])
	}
	if w.defaultChecks {
		return text
	}
	text += fmt.Sprintf(" check { id = \"%s:beat\", ttl = \"1h\" }\n", w.id)
	switch w.extra {
	case "ttl":
		text += fmt.Sprintf(" check { id = \"%s:extra\", ttl = \"2h\" }\n", w.id)
	case "tcp":
		text += fmt.Sprintf(" check { id = \"%s:extra\", tcp = %q, interval = \"1h\" }\n", w.id, s.proxy.Address)
	}
	return text
}

func (s *soak) save(w *wish) {
	if w.withdrawn {
		_ = os.Remove(s.path(w.file()))
	} else {
		s.write(w.file(), s.definition(w)+s.standaloneBlock(w.proxy))
	}
}

// goodData is the data that the policy reads.
const goodData = `{"org": {"bad_tags": ["forbidden"], "max_port": 60000}}`

func (s *soak) policy() string {
	revision := len(s.world.banned) - 1
	return fmt.Sprintf(`package registrar.rules
		add_tags contains "policy-%d"
		deny contains "forbidden" if {
			some tag in data.org.bad_tags
			tag in input.service.tags
			input.service.port < data.org.max_port
		}
		deny contains "banned" if input.service.name == %q
		`, revision, s.world.banned[revision])
}

func (s *soak) savePolicy() { s.write("rules/policy.rego", s.policy()) }

// edit is one thing that a user or an outsider does.
func (s *soak) edit() {
	pick(s, s.editLocal, s.editContainer, func() {}, func() {})()
	switch n := s.random.IntN(10); {
	case n < 5 && s.active["files"].heal == nil:
		s.editFile(s.world.services[pick(s, slices.Concat(anchors, volatile, private)...)])
	case n < 7:
		w := s.world.services[pick(s, clients...)]
		s.change(w)
		w.unanswered = s.submit(w) != nil
	case n == 7 && s.active["policy"].heal == nil:
		name := s.orItsProxy(pick(s, slices.Concat(anchors[1:], volatile, private, clients)...))
		s.locked(func() { s.world.banned = append(s.world.banned, name) })
		s.note("edit: policy %d bans %s", len(s.world.banned)-1, s.world.banned[len(s.world.banned)-1])
		s.savePolicy()
	default:
		s.meddle(s.orItsProxy(pick(s, slices.Concat(anchors[1:], volatile, private)...)))
	}
}

func (s *soak) orItsProxy(id string) string {
	if proxy := s.world.services[id].proxy; proxy != nil && !proxy.withdrawn && s.random.IntN(3) == 0 {
		return proxy.id
	}
	return id
}

func (s *soak) change(w *wish) {
	s.locked(func() {
		if w.withdrawn {
			w.lastUnwanted = time.Now()
		}
		w.port, w.tag, w.extra = w.port+1, "fine", pick(s, "", "ttl", "tcp")
		if s.random.IntN(4) == 0 && w.id != host {
			w.tag = pick(s, badTags...)
		}
		w.withdrawn = !slices.Contains(anchors, w.id) && s.random.IntN(4) == 0
		if w.proxy != nil {
			s.changeProxy(w.proxy)
		}
	})
	s.note("edit: %s is port %d, tag %s, extra %q, withdrawn %t", w.id, w.port, w.tag, w.extra, w.withdrawn)
	if p := w.proxy; p != nil {
		s.note("edit: %s is tag %s, extra %q, withdrawn %t, nested %t, default checks %t", p.id, p.tag, p.extra, p.withdrawn, p.nested, p.defaultChecks)
	}
}

func (s *soak) editFile(w *wish) {
	if w.isPrivate() {
		s.noteWhoKnows(w)
	}
	s.change(w)
	old := w.file()
	if s.random.IntN(5) == 0 && slices.Contains(volatile, w.id) { // a move between sources, new before old
		w.folder = map[string]string{"a": "b", "b": "a"}[w.folder]
		s.note("edit: %s moves to %s", w.id, w.folder)
	}
	if s.save(w); old != w.file() {
		_ = os.Remove(s.path(old))
	}
}

// submit tells the gateway a client's wish. A refusal of what is not allowed is no error.
func (s *soak) submit(w *wish) error {
	if w.withdrawn {
		if err := s.throughGateway().ServiceDeregister(w.id); err != nil && !strings.Contains(err.Error(), "Unknown service") {
			return err
		}
		return nil
	}
	err := s.throughGateway().ServiceRegister(&api.AgentServiceRegistration{
		Name: w.id, Port: w.port, Tags: []string{w.tag}, Check: &api.AgentServiceCheck{CheckID: w.id + ":beat", TTL: "1h"},
	})
	if !s.world.allows(w) && (hasStatus(err, 403) || hasStatus(err, 503)) {
		return nil
	}
	return err
}

// meddle is an outside writer, who edits one of our services and leaves its marks.
func (s *soak) meddle(id string) {
	if w := s.world.services[id]; w.isPrivate() && w.withdrawn {
		return // an edit could bring it back just after its removal, where registrar cannot see it
	}
	agent := s.outsider().Agent()
	var err error
	switch what := pick(s, "edits", "deletes", "deletes a check of", "changes the health of"); what {
	case "edits":
		var held *api.AgentService
		if held, _, err = agent.Service(id, nil); err == nil {
			err = agent.ServiceRegister(&api.AgentServiceRegistration{Name: id, Port: 9999, Tags: held.Tags, Meta: held.Meta, Kind: held.Kind, Proxy: held.Proxy})
		}
		s.note("an outsider %s %s: %v", what, id, err)
	case "deletes":
		s.note("an outsider %s %s: %v", what, id, agent.ServiceDeregister(id))
	case "deletes a check of":
		s.note("an outsider %s %s: %v", what, id, agent.CheckDeregister(id+":beat"))
	default:
		s.note("an outsider %s %s: %v", what, id, agent.UpdateTTL(id+":beat", "", pick(s, "pass", "fail")))
	}
}

// foreign are the outsiders' own services, with their meta.
var foreign = map[string]map[string]string{
	"foreign-unmarked":    nil,
	lookalike:             nil,
	"foreign-other-owner": {"registrar-owner": "default-2", "registrar-source": "a"},
	"foreign-old-source":  {"registrar-owner": "default", "registrar-source": "retired"},
}

func (s *soak) restoreOutsiders() error {
	agent := s.outsider().Agent()
	errs := []error{
		agent.CheckRegister(&api.AgentCheckRegistration{ID: "foreign-check", Name: "theirs", ServiceID: host, AgentServiceCheck: api.AgentServiceCheck{TTL: "1h"}}),
		agent.EnableServiceMaintenance(host, "theirs"),
	}
	for id, meta := range foreign {
		errs = append(errs, agent.ServiceRegister(&api.AgentServiceRegistration{Name: id, Port: 1, Meta: meta}))
	}
	return errors.Join(errs...)
}

// checkOutsiders looks at the agent itself, in case something has got round the proxy.
func (s *soak) checkOutsiders() {
	agent := s.outsider().Agent()
	services, _ := agent.Services()
	checks, _ := agent.Checks()
	if !s.outsideIntact || len(services) == 0 || len(checks) == 0 { // without servers the lists are empty
		return
	}
	for id := range foreign {
		if services[id] == nil || services[id].Port != 1 {
			s.violate(foreignUntouched, "%s is %+v", id, services[id])
		}
	}
	if services["twin"] != nil || checks["foreign-beat"] == nil || checks["foreign-beat"].ServiceID != "Twin" {
		s.violate(foreignUntouched, "the ID of Twin, or of its check, has been taken")
	}
	if services[contested] == nil || services[contested].Port != 1 || checks["foreign-check"] == nil || checks["_service_maintenance:"+host] == nil {
		s.violate(foreignUntouched, "%s, or a foreign check of %s, has changed", contested, host)
	}
}
