// Package definition reads Consul's service definitions, in HCL and JSON, as the
// agent and its HTTP API would.
package definition

import (
	"bytes"
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/support/suggest"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// Limits bound one file.
type Limits = consulwire.Limits

// File is what could be read of one file. Whatever is missing from it has a
// problem that is not a warning.
type File struct {
	Entries []model.Entry
	// Checks stand outside their services, which may be in other files.
	Checks []Check
	// Nodes are set only by [External.Parse].
	Nodes    []Node
	Problems []model.Problem
	// Blank is set for HCL with nothing but white space, which Consul accepts. It may have been
	// cut off, so its source is partial.
	Blank bool
	// IsSettings is set for registrar's own configuration or table cases, which may lie beside definitions.
	IsSettings bool
	// Mentioned are the IDs and names that the text of a file with an error seems to have. They only help a search.
	Mentioned []string
	// lost has what could not be read outside any service, as far as that shows which service it is for.
	lost []Check
}

// Check is a top-level check of a service.
type Check struct {
	consulwire.TopLevelCheck
	Origin string
	Line   int
	// Node is set only by [External.Parse].
	Node string
	// beside are the services of its document.
	beside []model.ScopedID
	// isUnparsed is set for a lost check of which only the service is known.
	isUnparsed bool
}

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
	return (&reader{origin: origin}).file(content, limits)
}

func (r *reader) file(content []byte, limits Limits) File {
	r.read(content, limits)
	if r.errors > 0 {
		r.Mentioned = mentionedIn(text.Decode(content))
	}
	return r.File
}

// mentionPattern finds a plain value of the key id or name, in either syntax.
var mentionPattern = regexp.MustCompile(`(?i)(?:^|[\s{,])"?(?:id|name)"?\s*[=:]\s*"([\w.:-]{1,128})"`)

// heredocPattern ends at the first line of a single word. A heredoc may be a check's body, which is secret.
var heredocPattern = regexp.MustCompile(`(?s)<<.*?(?:\n[ \t]*\w+[ \t\r]*\n|$)`)

func mentionedIn(content []byte) (names []string) {
	const most = 1000
	content = heredocPattern.ReplaceAll(commentPattern.ReplaceAll(content, nil), []byte("\n"))
	for _, match := range mentionPattern.FindAllSubmatch(content, most) {
		names = append(names, string(match[1]))
	}
	return names
}

func (r *reader) read(content []byte, limits Limits) {
	root, err := parse(r.origin, content, limits.WithDefaults())
	if err != nil {
		r.Blank = err == errBlank
		r.report(err, r.Blank)
		r.loseUnparsed(text.Decode(content))
		return
	}
	documents := root.Items
	if root.Kind != consulwire.KindList {
		documents = []*consulwire.Node{root}
	}
	for _, document := range documents {
		if r.external != nil {
			r.readDocument(func() { r.externalDocument(document) })
		} else {
			r.readDocument(func() { r.document(document) })
		}
	}
}

var errBlank = consulwire.ProblemAt(1, "the file is empty; is it cut off? Nothing is removed until it is filled or deleted, or --allow-empty is given")

func parse(origin string, content []byte, limits Limits) (*consulwire.Node, *consulwire.Problem) {
	if len(content) > limits.Bytes {
		return nil, consulwire.ProblemAt(0, "the file is larger than the limit (limits.file_size) of %d bytes", limits.Bytes)
	}
	content = text.Decode(content)
	if line, found := text.FirstUnreadable(content); found {
		return nil, consulwire.ProblemAt(line, text.Unreadable)
	}
	// Consul also reads JSON from a file that is named as HCL.
	start := bytes.TrimSpace(content)
	if strings.EqualFold(filepath.Ext(origin), ".json") || len(start) > 0 && (start[0] == '{' || start[0] == '[') {
		return consulwire.ParseJSON(content, limits)
	}
	if len(start) == 0 {
		return nil, errBlank
	}
	root, err := parseHCL(content, limits)
	if err != nil && nomadJobPattern.Match(content) {
		return nil, consulwire.ProblemAt(1, isNomadJob)
	}
	return root, err
}

type reader struct {
	File
	origin           string
	errors, warnings int
	unreadServices   int
	// external is nil for an agent's files.
	external *External
}

func (r *reader) report(err *consulwire.Problem, warning bool) {
	count := &r.errors
	if warning {
		count = &r.warnings
	}
	*count++
	if *count > consulwire.MaxProblems+1 {
		return
	}
	if *count > consulwire.MaxProblems {
		err = consulwire.ProblemAt(err.Line, "more follow; only the first %d are shown", consulwire.MaxProblems)
	}
	r.Problems = append(r.Problems, model.Problem{Origin: r.origin, Line: err.Line, Message: err.Message, Warning: warning})
}

func (r *reader) document(n *consulwire.Node) {
	has := func(keys ...string) bool { return hasKey(n, keys...) }
	if r.external == nil && has("node") && has("address") {
		r.report(consulwire.ProblemAt(n.Line, `a file that describes a node is for a source with provider = "catalog", or for --provider catalog`), false)
		return
	}
	r.IsSettings = r.IsSettings || has(settingsKeys...) && !has(topLevelKeys...) && !has(bodyKeys...)
	switch other := foreign(n); {
	case other != nil:
		r.report(other, false)
	case n.Kind != consulwire.KindObject:
		r.report(consulwire.ProblemAt(n.Line, "the file must hold an object, not %s", n.Kind), false)
	case has("service", "services") || !has(bodyKeys...):
		for _, m := range n.Members {
			r.topLevel(m)
		}
	case has(checkKeys...) && !has(serviceKeys...) && !has("check", "checks"):
		r.check(n, consulwire.SavedBody)
	default:
		r.service(n, consulwire.SavedBody)
	}
}

func (r *reader) topLevel(m consulwire.Member) {
	switch name := consulwire.Fold(m.Name); {
	case name == "service" || name == "services":
		for _, n := range m.Value.Each() {
			r.service(n, consulwire.Definition)
		}
	case name == "check" || name == "checks":
		for _, n := range m.Value.Each() {
			r.check(n, consulwire.Definition)
		}
	case slices.Contains(bodyKeys, name):
		r.report(consulwire.ProblemAt(m.Line, "%q stands outside any service; is a brace misplaced?", m.Name), false)
		r.lose(m.Line, nil)
	case isNearTopLevel(name):
		r.report(consulwire.ProblemAt(m.Line, "unknown top-level key %q%s", m.Name, suggest.Hint(name, topLevelKeys)), false)
		if strings.HasPrefix(suggest.Closest(name, topLevelKeys), "check") {
			r.lose(m.Line, m.Value)
		}
	}
}

func isNearTopLevel(folded string) bool { return suggest.Closest(folded, topLevelKeys) != "" }

// accept reports the problems of a value that was read, and says whether it is whole.
func (r *reader) accept(result consulwire.Result) bool {
	for _, err := range result.Errors {
		r.report(err, false)
	}
	for _, warning := range result.Warnings {
		r.report(warning, true)
	}
	return len(result.Errors) == 0
}

func (r *reader) service(n *consulwire.Node, dialect consulwire.Dialect) {
	var s model.Service
	if !r.accept(consulwire.Read(n, dialect, "service", &s)) {
		r.unreadServices++
		return
	}
	if s.Name == "" {
		r.report(consulwire.ProblemAt(n.Line, "service has no name"), false)
		r.unreadServices++
		return
	}
	r.Entries = append(r.Entries, model.Entry{Service: s.WithDefaults(), Origin: r.origin, Line: n.Line})
}

// namesService also holds for a near miss of the key, which gets a message of its own.
func namesService(check *consulwire.Node) bool {
	return slices.ContainsFunc(check.Members, func(m consulwire.Member) bool {
		return suggest.Closest(consulwire.Fold(m.Name), []string{"serviceid"}) != "" && !m.Value.IsEmpty()
	})
}

func (r *reader) check(n *consulwire.Node, dialect consulwire.Dialect) {
	if n.Kind == consulwire.KindObject && !namesService(n) {
		r.report(consulwire.ProblemAt(n.Line, "a check without service_id belongs to the node; it is left to the agent"), true)
		return
	}
	c := Check{Origin: r.origin, Line: n.Line}
	if !r.accept(consulwire.Read(n, dialect, "check", &c.TopLevelCheck)) {
		r.lose(n.Line, n)
		return
	}
	c.ID = cmp.Or(c.ID, c.Name)
	if c.ID == "" {
		r.report(consulwire.ProblemAt(n.Line, "a top-level check needs a name or an id"), false)
		r.lose(n.Line, n)
		return
	}
	r.Checks = append(r.Checks, c)
}

// ScopedID returns the check's ID in the namespace that it names, and on its node.
func (c Check) ScopedID() model.ScopedID { return model.NewScopedID(c.Namespace, c.ID).On(c.Node) }
