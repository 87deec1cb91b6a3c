// Package definition reads Consul's service definitions, in HCL and JSON, as the
// agent and its HTTP API would.
package definition

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/suggest"
)

// Limits bound one file. Zero means the default.
type Limits struct{ Bytes, Nesting int }

// WithDefaults returns l with its zero fields filled in.
func (l Limits) WithDefaults() Limits {
	return Limits{Bytes: cmp.Or(l.Bytes, 16<<20), Nesting: cmp.Or(l.Nesting, 64)}
}

// File is what could be read of one file. Whatever is missing from it has a
// problem that is not a warning.
type File struct {
	Entries []core.Entry
	// Checks stand outside their services, which may be in other files.
	Checks   []Check
	Problems []core.Problem
}

// Check is a top-level check of a service.
type Check struct {
	topLevelCheck
	Origin string
	Line   int
}

type topLevelCheck struct {
	core.Check
	ServiceID string      `json:"service_id"`
	Token     core.Secret `json:"-"`
}

var (
	topLevelKeys = []string{"service", "services", "check", "checks"}
	// None of these is a key of an agent's configuration, so they show a bare API body.
	serviceBodyKeys = []string{"name", "id", "address", "port", "tags", "meta"}
	checkBodyKeys   = []string{"serviceid", "interval", "ttl", "aliasservice", "aliasnode"}
)

// Parse reads one file. The extension of origin gives the syntax, or else the content does.
func Parse(origin string, content []byte, limits Limits) File {
	r := &reader{origin: origin}
	root, err := parse(origin, content, limits.WithDefaults())
	if err != nil {
		r.report(err, false)
		return r.File
	}
	for _, document := range root.each() {
		r.document(document)
	}
	if root.kind == kindNull {
		r.report(errorAt(root.line, "the file must hold an object, not null"), false)
	}
	return r.File
}

func parse(origin string, content []byte, limits Limits) (*node, *lineError) {
	if len(content) > limits.Bytes {
		return nil, errorAt(0, "the file is larger than the limit (limits.file_size) of %d bytes", limits.Bytes)
	}
	text, err := plainText(content)
	if err != nil {
		return nil, err
	}
	// Consul also reads JSON from a file that is named as HCL.
	start := bytes.TrimSpace(text)
	if strings.EqualFold(filepath.Ext(origin), ".json") || len(start) > 0 && (start[0] == '{' || start[0] == '[') {
		return parseJSON(text, limits.Nesting)
	}
	return parseHCL(text, limits.Nesting)
}

type reader struct {
	File
	origin string
}

func (r *reader) report(err *lineError, warning bool) {
	r.Problems = append(r.Problems, core.Problem{Origin: r.origin, Line: err.line, Message: err.message, Warning: warning})
}

func (r *reader) document(n *node) {
	has := func(keys ...string) bool {
		return slices.ContainsFunc(n.members, func(m member) bool { return slices.Contains(keys, fold(m.name)) })
	}
	switch {
	case n.kind != kindObject:
		r.report(errorAt(n.line, "the file must hold an object, not %s", n.kind), false)
	case has(checkBodyKeys...) && !has("service", "services"):
		r.check(n, true)
	case has(serviceBodyKeys...) && !has("service", "services"):
		r.service(n, true)
	default:
		for _, m := range n.members {
			r.topLevel(m)
		}
	}
}

func (r *reader) topLevel(m member) {
	switch name := fold(m.name); {
	case name == "service" || name == "services":
		for _, n := range m.value.each() {
			r.service(n, false)
		}
	case name == "check" || name == "checks":
		for _, n := range m.value.each() {
			r.check(n, false)
		}
	case slices.Contains(serviceBodyKeys, name):
		r.report(errorAt(m.line, "%q stands outside any service; is a brace misplaced?", m.name), false)
	case suggest.Closest(name, topLevelKeys) != "":
		r.report(errorAt(m.line, "unknown top-level key %q%s", m.name, suggest.Hint(name, topLevelKeys)), false)
	}
}

// decode reports whether n was read whole.
func (r *reader) decode(n *node, apiBody bool, into reflect.Value, what string) bool {
	d := decoder{apiBody: apiBody}
	if d.is(n, kindObject, what) {
		d.into(n, into, what)
	}
	for _, err := range d.errors {
		r.report(err, false)
	}
	for _, warning := range d.warnings {
		r.report(warning, true)
	}
	return len(d.errors) == 0
}

func (r *reader) service(n *node, apiBody bool) {
	var s core.Service
	if !r.decode(n, apiBody, reflect.ValueOf(&s).Elem(), "service") {
		return
	}
	if s.Name == "" {
		r.report(errorAt(n.line, "service has no name"), false)
		return
	}
	r.Entries = append(r.Entries, core.Entry{Service: s.WithDefaults(), Origin: r.origin, Line: n.line})
}

func (r *reader) check(n *node, apiBody bool) {
	if n.kind == kindObject && !slices.ContainsFunc(n.members, func(m member) bool {
		return suggest.Closest(fold(m.name), []string{"serviceid"}) != "" && (m.value.text != "" || m.value.kind != kindString)
	}) {
		r.report(errorAt(n.line, "a check without service_id belongs to the node; it is left to the agent"), true)
		return
	}
	c := Check{Origin: r.origin, Line: n.line}
	if !r.decode(n, apiBody, reflect.ValueOf(&c.topLevelCheck).Elem(), "check") {
		return
	}
	if c.ID = cmp.Or(c.ID, c.Name); c.ID == "" {
		r.report(errorAt(n.line, "a top-level check needs a name or an id"), false)
		return
	}
	r.Checks = append(r.Checks, c)
}

// Join makes one snapshot of files, giving each top-level check to its service.
func Join(files ...File) core.Snapshot {
	var snapshot core.Snapshot
	byID := map[string]int{}
	for _, f := range files {
		snapshot.Problems = append(snapshot.Problems, f.Problems...)
		for _, entry := range f.Entries {
			byID[entry.Service.ID] = len(snapshot.Entries)
			if sidecar := entry.Service.Sidecar(); sidecar != nil {
				byID[sidecar.ID] = len(snapshot.Entries)
			}
			snapshot.Entries = append(snapshot.Entries, entry)
		}
	}
	for _, f := range files {
		for _, c := range f.Checks {
			i, found := byID[c.ServiceID]
			if !found {
				snapshot.Problems = append(snapshot.Problems, core.Problem{Origin: c.Origin, Line: c.Line,
					Message: fmt.Sprintf("check %q is for service %q, which no readable file of this source declares", c.ID, c.ServiceID)})
				continue
			}
			service := &snapshot.Entries[i].Service
			attach(service, c)
			if c.Token != "" && c.Token != service.Token {
				snapshot.Problems = append(snapshot.Problems, core.Problem{Origin: c.Origin, Line: c.Line, Warning: true,
					Message: fmt.Sprintf("the token of check %q is not used; a check is registered with its service's", c.ID)})
			}
		}
	}
	snapshot.Partial = slices.ContainsFunc(snapshot.Problems, func(p core.Problem) bool { return !p.Warning })
	return snapshot
}

func attach(s *core.Service, c Check) {
	if s.ID == c.ServiceID {
		s.Checks = append(slices.Clip(s.Checks), c.Check)
	} else {
		sidecar := *s.Sidecar()
		attach(&sidecar, c)
		*s = s.WithSidecar(&sidecar)
	}
	*s = s.WithDefaults()
}
