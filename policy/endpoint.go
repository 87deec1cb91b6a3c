package policy

import (
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// The instances of a service differ in their endpoint: their address, their port, and the checks that probe those.
// Many policies read that only now and then, so an answer for which it was not read is kept for all instances.

var (
	addressRef = ast.MustParseRef("input.service.address")
	portRef    = ast.MustParseRef("input.service.port")
	serviceKey = ast.StringTerm("service")
	noPort     = ast.InternedTerm(0)
)

// memoFields are the fields of the input that a phase can read.
type memoFields struct {
	all []ast.Ref
	// endpoint and common are the two parts of all. The first is empty if a rule reads the service as a whole.
	endpoint, common []ast.Ref
	// testsForNoPort is set, and the port is in neither part, if all that rules do with it is `input.service.port == 0`.
	testsForNoPort bool
}

func (p *program) memoFieldsOf(rules []*ast.Rule, all []ast.Ref) memoFields {
	fields := memoFields{all: all}
	for _, field := range all {
		switch {
		case field.Equal(portRef) && !slices.ContainsFunc(reach(rules, p.mayReach), p.usesPort):
			fields.testsForNoPort = true
		case field.HasPrefix(portRef), field.HasPrefix(addressRef), field.HasPrefix(checksRef):
			fields.endpoint = append(fields.endpoint, field)
		default:
			fields.common = append(fields.common, field)
		}
	}
	return fields
}

func hasNoPort(in sharedInput) bool {
	port, err := in.document.Find(portRef[1:])
	return err == nil && port.Compare(noPort.Value) == 0
}

// usesPort reports whether a rule by itself does more with the port than to compare it with zero.
func (p *program) usesPort(rule *ast.Rule) bool {
	uses := 0
	for _, r := range p.reads[rule].reads {
		if r.ref.HasPrefix(portRef) {
			uses++
		}
	}
	for _, expr := range rule.Body {
		if expr.IsEquality() && portRef.Equal(expr.Operand(0).Value) && noPort.Equal(expr.Operand(1)) {
			uses--
		}
	}
	return uses > 0
}

// endpointWatch is input.service for one evaluation. Rules that name each field they read come to
// one only through Get, and the index of rules only through Find.
type endpointWatch struct {
	ast.Object
	fields []ast.Ref
	isRead bool
}

// watchEndpoint returns the input with a watch on some fields of the endpoint.
func watchEndpoint(in sharedInput, fields []ast.Ref) (sharedInput, *endpointWatch) {
	watch := &endpointWatch{fields: fields}
	if len(fields) == 0 {
		return in, watch
	}
	document := ast.NewObjectWithCapacity(in.document.Len())
	in.document.Foreach(func(key, value *ast.Term) {
		if key.Equal(serviceKey) {
			watch.Object = value.Value.(ast.Object)
			value = ast.NewTerm(watch)
		}
		document.Insert(key, value)
	})
	return sharedInput{document: document}, watch
}

func (w *endpointWatch) Get(key *ast.Term) *ast.Term {
	w.note(key)
	return w.Object.Get(key)
}

func (w *endpointWatch) Find(path ast.Ref) (ast.Value, error) {
	if len(path) == 0 {
		return w, nil
	}
	w.note(path[0])
	return w.Object.Find(path)
}

func (w *endpointWatch) note(key *ast.Term) {
	w.isRead = w.isRead || slices.ContainsFunc(w.fields, func(field ast.Ref) bool { return field[2].Equal(key) })
}
