package definition

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/support/suggest"
)

// External says how to read the files of services without an agent. Such a file is a definition
// that may describe its node at the top, or the body of catalog/register.
type External struct {
	// Node is for files that name none.
	Node string
	// ESM is set if consul-esm runs the checks.
	ESM bool
}

// The meta by which consul-esm finds its nodes, and those to ping.
const esmNodeMeta, esmProbeMeta = "external-node", "external-probe"

// head is what stands beside the services and checks of such a file.
type head struct {
	Node            string            `json:"node"`
	Address         string            `json:"address"`
	NodeMeta        map[string]string `json:"node_meta"`
	TaggedAddresses map[string]string `json:"tagged_addresses"`
	Datacenter      string            `json:"datacenter"`
	Namespace       string            `json:"namespace"`
	Partition       string            `json:"partition"`
	SkipNodeUpdate  bool              `json:"skip_node_update"`
}

var (
	headKeys = []string{"node", "address", "nodemeta", "taggedaddresses", "datacenter", "namespace", "partition", "skipnodeupdate"}
	// unwrittenKeys describe a node in catalog/register, and are left as the catalog has them.
	unwrittenKeys = []string{"id", "locality"}
	// listedKeys come with a service or a check that was copied from the catalog.
	listedKeys = []string{"createindex", "modifyindex", "servicename", "servicetags", "output", "node"}
	// placeKeys stand inside a service in Terraform, and are the document's here.
	placeKeys = []string{"node", "datacenter"}
)

// Parse is [Parse] for these files.
func (x External) Parse(origin string, content []byte, limits Limits) File {
	return (&reader{origin: origin, external: &x}).file(content, limits)
}

// externalDocument puts all that a document declares on its node.
func (r *reader) externalDocument(n *consulwire.Node) {
	isBare := hasKey(n, "name") && !hasKey(n, "service", "services") // a body of the agent's API, whose address is the service's
	own, rest := n.Partition(func(key string) bool { return key == "node" || !isBare && slices.Contains(headKeys, key) })
	var h head
	if !r.accept(consulwire.Read(own, consulwire.Definition, "file", &h)) {
		return
	}

	if !r.takePlaceFromServices(&h, rest) {
		return
	}
	if h.Node == "" && hasKey(own, "node") { // as a template leaves it, and the default would move its services
		r.report(consulwire.ProblemAt(firstLine(own), "the node's name is empty"), false)
		return
	}

	entries, checks, lost := len(r.Entries), len(r.Checks), len(r.lost)
	switch other := foreign(n); {
	case other != nil:
		r.report(other, false)
		return
	case !isBare && (len(own.Members) > 0 || hasKey(n, topLevelKeys...)):
		r.besideHead(rest)
	default:
		r.document(rest)
	}
	name := cmp.Or(h.Node, r.external.Node)
	if name == "" && len(own.Members)+len(r.Entries)+len(r.Checks) > entries+checks {
		r.report(consulwire.ProblemAt(n.Line, `the file names no node; give it one, as in node = "db1", or set catalog { node } in the configuration`), false)
		r.Entries, r.Checks = r.Entries[:entries], r.Checks[:checks]
		return
	}
	for i := entries; i < len(r.Entries); i++ {
		entry := &r.Entries[i]
		entry.Node, entry.Service = &model.Node{Name: name}, entry.Service.WithScope(h.Namespace, h.Partition)
		r.warnOfReaping(entry.Line, entry.Service.Checks...)
	}
	for i := checks; i < len(r.Checks); i++ {
		c := &r.Checks[i]
		c.Node, c.Namespace = name, cmp.Or(c.Namespace, h.Namespace)
		r.warnOfReaping(c.Line, c.Check)
	}
	for i := lost; i < len(r.lost); i++ {
		r.lost[i].Node = name
	}
	if name != "" {
		isAlone := len(own.Members) > 0 && !isBare && !slices.ContainsFunc(rest.Members, func(m consulwire.Member) bool {
			return slices.Contains(topLevelKeys, consulwire.Fold(m.Name)) && m.Value.Kind != consulwire.KindNull
		})
		r.describeNode(name, h, cmp.Or(firstLine(own), n.Line), isAlone)
	}
}

// takePlaceFromServices gives the head the node and the datacenter that the document's services name. All must agree.
func (r *reader) takePlaceFromServices(h *head, document *consulwire.Node) (agree bool) {
	services, _ := document.Partition(func(key string) bool { return key == "service" || key == "services" })
	for _, list := range services.Members {
		for _, s := range list.Value.Each() {
			for _, m := range s.Members {
				stated := map[string]*string{"node": &h.Node, "datacenter": &h.Datacenter}[consulwire.Fold(m.Name)]
				switch {
				case stated == nil, stated == &h.Datacenter && m.Value.IsEmpty():
				case m.Value.Kind != consulwire.KindString || m.Value.IsEmpty():
					r.report(consulwire.ProblemAt(m.Line, "service.%s must be a name", m.Name), false)
					return false
				case *stated != "" && !strings.EqualFold(*stated, m.Value.Text):
					r.report(consulwire.ProblemAt(m.Line, "%s is %.100q here and %.100q elsewhere in the file; give each its own file", m.Name, m.Value.Text, *stated), false)
					return false
				default:
					*stated = m.Value.Text
				}
			}
		}
	}
	return true
}

func (r *reader) describeNode(name string, h head, line int, isAlone bool) {
	node := model.Node{Address: h.Address, Meta: map[string]string{}, TaggedAddresses: h.TaggedAddresses}
	maps.Copy(node.Meta, h.NodeMeta)
	for _, key := range []string{esmNodeMeta, esmProbeMeta} {
		if _, isSet := node.Meta[key]; isSet && !r.external.ESM {
			delete(node.Meta, key)
			if !h.SkipNodeUpdate {
				r.report(consulwire.ProblemAt(line, `the node meta %s is not written, since registrar runs the checks; take it out, or set catalog { checks = "esm" }`, key), true)
			}
		}
	}
	node = node.WithoutMarks() // which a copy from the catalog has
	if h.SkipNodeUpdate {      // Consul then only creates the node
		node = model.Node{Meta: map[string]string{}, Initial: new(node)}
	}
	node.Name, node.Datacenter = name, h.Datacenter
	if r.external.ESM {
		node.Meta[esmNodeMeta] = "true"
	}
	r.Nodes = append(r.Nodes, Node{Node: node, Origin: r.origin, Line: line, isAlone: isAlone})
}

func (r *reader) warnOfReaping(line int, checks ...model.Check) {
	for _, c := range checks {
		if c.DeregisterCriticalServiceAfter != "" && !r.external.ESM {
			r.report(consulwire.ProblemAt(line, "check %q: deregister_critical_service_after has no effect; a service without an agent stays while it is declared", c.ID), true)
		}
	}
}

// besideHead reads the rest of a document that declares something. No agent reads it, so every key must be known.
func (r *reader) besideHead(n *consulwire.Node) {
	entries := len(r.Entries)
	var checks []*consulwire.Node
	for _, m := range n.Members {
		switch key := consulwire.Fold(m.Name); {
		case key == "service" || key == "services":
			for _, s := range m.Value.Each() {
				r.externalService(s)
			}
		case key == "check" || key == "checks":
			checks = append(checks, m.Value.Each()...)
		case slices.Contains(unwrittenKeys, key):
			r.report(consulwire.ProblemAt(m.Line, "%s is not written; the node keeps what it has", m.Name), true)
		default:
			hint := suggest.Hint(m.Name, slices.Concat([]string{"node", "address", "node_meta"}, topLevelKeys))
			r.report(consulwire.ProblemAt(m.Line, "unknown top-level key %.100q%s", m.Name, hint), false)
			r.lose(m.Line, nil)
		}
	}
	var only string
	if len(r.Entries) == entries+1 {
		only = r.Entries[entries].Service.ID
	}
	for _, c := range checks {
		r.externalCheck(c, only)
	}
}

// externalService also takes a service as the catalog spells it, with its name as "Service".
func (r *reader) externalService(n *consulwire.Node) {
	_, n = n.Partition(func(key string) bool { return slices.Contains(placeKeys, key) })
	if !hasKey(n, "service") {
		r.service(n, consulwire.Definition)
		return
	}
	_, s := n.Partition(func(key string) bool { return slices.Contains(listedKeys, key) })
	for i, m := range s.Members {
		if consulwire.Fold(m.Name) == "service" {
			s.Members[i].Name = "Name"
		}
	}
	r.service(s, consulwire.SavedBody)
}

// externalCheck also takes a check as the catalog spells it, with a "Definition". only is the ID of the document's one service, or empty.
func (r *reader) externalCheck(n *consulwire.Node, only string) {
	if n.Kind != consulwire.KindObject {
		r.check(n, consulwire.Definition)
		return
	}
	dialect := consulwire.Definition
	definitions, c := n.Partition(func(key string) bool { return key == "definition" })
	if len(definitions.Members) > 0 || hasKey(n, listedKeys...) {
		dialect = consulwire.SavedBody
		_, c = c.Partition(func(key string) bool { return slices.Contains(listedKeys, key) })
	}
	for _, definition := range definitions.Members {
		c.Members = append(c.Members, definition.Value.Members...)
	}
	switch {
	case namesService(c):
	case only == "":
		r.report(consulwire.ProblemAt(n.Line, "a check without service_id belongs to the node, and registrar runs only those of services"), false)
		r.lose(n.Line, nil)
		return
	default:
		r.report(consulwire.ProblemAt(n.Line, "a check without service_id would belong to the node; it is taken as one of service %q", only), true)
		_, c = c.Partition(func(key string) bool { return key == "serviceid" })
		c.Members = append(c.Members, consulwire.Member{Name: "service_id", Line: n.Line, Value: &consulwire.Node{Kind: consulwire.KindString, Line: n.Line, Text: only}})
	}
	before := len(r.Checks)
	r.check(c, dialect)

	// In catalog/register this is how a service has its checks, so they need not wait for the other files.
	if len(r.Checks) > before && dialect == consulwire.SavedBody && r.Checks[before].ServiceID == only && r.Checks[before].Namespace == "" {
		s := &r.Entries[len(r.Entries)-1].Service
		s.Checks, r.Checks = append(s.Checks, r.Checks[before].Check), r.Checks[:before]
		*s = s.WithDefaults()
	}
}

func firstLine(n *consulwire.Node) int {
	if len(n.Members) == 0 {
		return 0
	}
	return n.Members[0].Line
}
