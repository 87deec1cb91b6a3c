package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/open-policy-agent/opa/v1/util"
	"go.yaml.in/yaml/v3"

	"github.com/policy-registrar/registrar/core/model"
)

// maxYAMLDepth is that of encoding/json. An alias inside its own anchor reaches it.
const maxYAMLDepth = 10_000

// reshapedNumber matches what YAML turns into another number than it seems: 0755, or more digits than a number keeps.
// 1.10 and 12e3 keep their values, and are misfits where a rule wants a string.
var reshapedNumber = regexp.MustCompile(`^[-+]?(0[0-9]+|[0-9]{21,})$`)

// yamlReader turns YAML's nodes into the values that OPA would make of them. The library's own decoder
// compares each key of a map with every other, and does not count what aliases expand to.
type yamlReader struct {
	path    string
	content []byte
	budget  *budget
	// gap is the first place where the value is not what the text seems to say.
	gap *model.Problem
	// depth counts the nodes above the one being read, and aliases those of them that are aliases.
	depth, aliases int
	// widths has the characters in each line, once they have been needed.
	widths []int32
}

// readYAML returns the first document, with encoding/json's types.
func readYAML(path string, content []byte, b *budget) (value any, gap *model.Problem, _ error) {
	r := &yamlReader{path: path, content: content, budget: b}
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	for isFirst := true; ; isFirst = false {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return value, r.gap, nil
		case err != nil:
			return nil, nil, fmt.Errorf("%s: %w", path, err)
		case isFirst:
			if value, err = r.value(document.Content[0]); err != nil {
				return nil, nil, err
			}
		case document.Content[0].Tag != "!!null":
			r.noteGap(document.Content[0], "only the first YAML document is read; move this one into it, or into a file of its own")
		}
	}
}

func (r *yamlReader) noteGap(n *yaml.Node, format string, args ...any) {
	if r.gap == nil {
		r.gap = &model.Problem{Line: n.Line, Message: fmt.Sprintf(format, args...)}
	}
}

func (r *yamlReader) errorAt(n *yaml.Node, cause string) error {
	return fmt.Errorf("%s:%d: %s", r.path, n.Line, cause)
}

func (r *yamlReader) value(n *yaml.Node) (any, error) {
	r.depth++
	defer func() { r.depth-- }()
	if r.depth > maxYAMLDepth {
		return nil, r.errorAt(n, fmt.Sprintf("nested deeper than the limit of %d levels, or an alias holds itself", maxYAMLDepth))
	}
	if r.aliases > 0 {
		if err := r.budget.take(r.path, int64(len(n.Value)), 1); err != nil {
			return nil, err
		}
	}
	switch n.Kind {
	case yaml.AliasNode:
		r.aliases++
		defer func() { r.aliases-- }()
		return r.value(n.Alias)
	case yaml.MappingNode:
		return r.object(n)
	case yaml.SequenceNode:
		return r.list(n)
	}
	return r.scalar(n)
}

func (r *yamlReader) list(n *yaml.Node) (_ []any, err error) {
	list := make([]any, len(n.Content))
	for i, item := range n.Content {
		if r.runsOn(item) {
			r.noteGap(item, "this item runs on into the next line; is a dash or a comma missing there? If it is one text, quote it")
		}
		if list[i], err = r.value(item); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// runsOn reports whether text without quotes has one word in its first line, and more in the next.
func (r *yamlReader) runsOn(n *yaml.Node) bool {
	word, _, hasMore := strings.Cut(strings.ReplaceAll(n.Value, "\n", " "), " ")
	if !hasMore || n.Style != 0 {
		return false
	}
	if r.widths == nil {
		for line := range bytes.Lines(r.content) {
			r.widths = append(r.widths, int32(utf8.RuneCount(bytes.TrimRight(line, " \t\n"))))
		}
	}
	return n.Line <= len(r.widths) && int(r.widths[n.Line-1]) == n.Column-1+utf8.RuneCountInString(word)
}

func (r *yamlReader) object(n *yaml.Node) (map[string]any, error) {
	if err := r.budget.take(r.path, 0, objectCost); err != nil {
		return nil, err
	}
	object := make(map[string]any, len(n.Content)/2)
	var merges []*yaml.Node
	for i := 0; i < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		switch {
		case key.Tag != "!!merge":
			if err := r.addMember(object, key, value); err != nil {
				return nil, err
			}
		case value.Kind == yaml.SequenceNode:
			merges = append(merges, value.Content...)
		default:
			merges = append(merges, value)
		}
	}
	for _, merge := range merges {
		if err := r.merge(object, merge); err != nil {
			return nil, err
		}
	}
	return object, nil
}

func (r *yamlReader) addMember(object map[string]any, key, value *yaml.Node) error {
	name, err := r.key(key)
	if err != nil {
		return err
	}
	if _, isRepeated := object[name]; isRepeated && r.gap == nil {
		r.gap = repeatedKey(name, key.Line)
	}
	object[name], err = r.value(value)
	return err
}

// merge adds what an object lacks, for the key <<.
func (r *yamlReader) merge(object map[string]any, n *yaml.Node) error {
	value, err := r.value(n)
	if err != nil {
		return err
	}
	more, isObject := value.(map[string]any)
	if !isObject {
		return r.errorAt(n, "<< takes a map, or a list of maps")
	}
	for name, member := range more {
		if _, isSet := object[name]; !isSet {
			object[name] = member
		}
	}
	return r.budget.take(r.path, 0, int64(len(more))) // merges within merges copy the same members again
}

func (r *yamlReader) key(n *yaml.Node) (name string, _ error) {
	value, err := r.value(n)
	if err != nil {
		return "", err
	}
	switch value := value.(type) {
	case string:
		return value, nil
	case bool, json.Number:
		name = fmt.Sprint(value)
	default:
		return "", r.errorAt(n, "a key must be text, a number or a boolean")
	}
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if number, err := strconv.ParseFloat(name, 64); err == nil && n.Tag == "!!float" {
		name = strconv.FormatFloat(number, 'g', -1, 32) // as OPA spells it
	}
	if name != n.Value {
		r.noteGap(n, "YAML reads the key %.40s as %s; quote it", n.Value, name)
	}
	return name, nil
}

func (r *yamlReader) scalar(n *yaml.Node) (any, error) {
	isTagged := n.Style&yaml.TaggedStyle != 0
	switch {
	case n.Tag == "!!str" || n.Tag == "!!timestamp" && !isTagged:
		return n.Value, nil
	case !strings.HasPrefix(n.Tag, "!!"):
		r.noteGap(n, "YAML reads what starts with ! as a tag, and drops it; quote it")
	}
	var value any
	if err := n.Decode(&value); err != nil {
		return nil, r.errorAt(n, "the value does not fit its tag")
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, r.errorAt(n, "data cannot hold the number "+n.Value+"; quote it")
	}
	if n.Tag != "!!int" && n.Tag != "!!float" {
		return util.MustUnmarshalJSON(encoded), nil
	}
	if !isTagged && string(encoded) != n.Value && reshapedNumber.MatchString(n.Value) {
		r.noteGap(n, "YAML reads %.40s as the number %s; write that, or quote it", n.Value, encoded)
	}
	return json.Number(encoded), nil
}
