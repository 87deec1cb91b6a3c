// Package definition reads Consul's service definitions, in HCL and JSON, as the
// agent and its HTTP API would.
package definition

import (
	"bytes"
	"cmp"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/support/suggest"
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
	// Blank is set for HCL with nothing but white space, which Consul accepts.
	Blank bool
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

// maxProblems bounds what is reported of one file.
const maxProblems = 100

var (
	topLevelKeys = []string{"service", "services", "check", "checks"}
	// None of these is a key of an agent's configuration, so at the top level they
	// show a bare API body, or a brace that closes too early.
	serviceKeys = []string{"address", "port", "tags", "meta", "kind", "weights", "proxy", "socketpath", "enabletagoverride"}
	checkKeys   = []string{"serviceid", "interval", "ttl", "aliasservice", "aliasnode", "deregistercriticalserviceafter"}
	bodyKeys    = slices.Concat(serviceKeys, checkKeys, []string{"name", "id"})
)

// Parse reads one file. The extension of origin gives the syntax, or else the content does.
func Parse(origin string, content []byte, limits Limits) File {
	r := &reader{origin: origin}
	root, err := parse(origin, content, limits.WithDefaults())
	if err != nil {
		r.Blank = err == errBlank
		r.report(err, r.Blank)
		return r.File
	}
	if root.kind != kindList {
		r.document(root)
	}
	for _, document := range root.items {
		r.document(document)
	}
	return r.File
}

var errBlank = errorAt(1, "the file is empty; is it cut off?")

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
		return parseJSON(text, limits)
	}
	if len(start) == 0 {
		return nil, errBlank
	}
	return parseHCL(text, limits)
}

type reader struct {
	File
	origin           string
	errors, warnings int
}

func (r *reader) report(err *lineError, warning bool) {
	count := &r.errors
	if warning {
		count = &r.warnings
	}
	if *count++; *count > maxProblems+1 {
		return
	} else if *count > maxProblems {
		err = errorAt(err.line, "more follow; only the first %d are shown", maxProblems)
	}
	r.Problems = append(r.Problems, core.Problem{Origin: r.origin, Line: err.line, Message: err.message, Warning: warning})
}

func (r *reader) document(n *node) {
	has := func(keys ...string) bool {
		return slices.ContainsFunc(n.members, func(m member) bool { return slices.Contains(keys, fold(m.name)) })
	}
	switch {
	case n.kind != kindObject:
		r.report(errorAt(n.line, "the file must hold an object, not %s", n.kind), false)
	case has("service", "services") || !has(bodyKeys...):
		for _, m := range n.members {
			r.topLevel(m)
		}
	case has(checkKeys...) && !has(serviceKeys...) && !has("check", "checks"):
		r.check(n, true)
	default:
		r.service(n, true)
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
	case slices.Contains(bodyKeys, name):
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
	if s, ok := into.Interface().(core.Service); ok && len(d.checkOwners) > 0 {
		d.compareOwners(s.WithDefaults())
	}
	for _, err := range d.errors {
		r.report(err, false)
	}
	for _, warning := range d.warnings {
		r.report(warning, true)
	}
	return len(d.errors) == 0
}

// compareOwners warns of a nested check that names another service, which Consul ignores.
func (d *decoder) compareOwners(s core.Service) {
	for _, owner := range d.checkOwners {
		if owner.text != "" && owner.text != s.ID && (s.Sidecar() == nil || owner.text != s.Sidecar().ID) {
			d.warn(owner.line, "service_id %q is not used; a check inside service %q belongs to it", owner.text, s.ID)
		}
	}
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
		return suggest.Closest(fold(m.name), []string{"serviceid"}) != "" && !m.value.isEmpty()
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
