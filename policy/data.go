package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/util"
	"go.yaml.in/yaml/v3"

	"github.com/policy-registrar/registrar/core/model"
)

// dataFile is a file of data that has parsed.
type dataFile struct {
	path string
	// at is where below data its value lands.
	at    []string
	value any
	// gap, if set, is how the value says less than the file was meant to.
	gap *model.Problem
}

// parseData reads decoded content, and notes what OPA would drop in silence. Unlike OPA, it takes
// only JSON from a file that is named as JSON.
func parseData(path string, at []string, content []byte) (dataFile, error) {
	file := dataFile{path: path, at: at}
	var err error
	switch {
	case json.Valid(content):
		file.gap = repeatedJSONKey(content)
	case strings.EqualFold(filepath.Ext(path), ".json") && len(bytes.TrimSpace(content)) > 0:
		err = jsonError(path, content)
	default:
		file.gap, err = yamlGap(path, content)
	}
	if err != nil {
		return file, err
	}
	if err := util.Unmarshal(content, &file.value); err != nil {
		return file, fmt.Errorf("%s: %w", path, err)
	}
	if file.gap == nil && file.value == nil {
		file.gap = &model.Problem{Line: 1, Message: "the file holds no data; is it cut off? To have none on purpose, write {}"}
	}
	if file.gap != nil {
		file.gap.Origin = path
	}
	return file, nil
}

// yamlGap returns how YAML says less than it was meant to, if it does.
func yamlGap(path string, content []byte) (gap *model.Problem, _ error) {
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	for isFirst := true; ; isFirst = false {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return gap, nil
		case err != nil:
			return nil, fmt.Errorf("%s: %w", path, err)
		case isFirst:
			gap = repeatedYAMLKey(&document)
		case gap == nil && document.Content[0].Tag != "!!null":
			const message = "only the first YAML document is read; move this one into it, or into a file of its own"
			gap = &model.Problem{Line: document.Content[0].Line, Message: message}
		}
	}
}

// jsonError says why content is not JSON.
func jsonError(path string, content []byte) error {
	err := json.Unmarshal(content, new(json.RawMessage))
	end := len(content)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		end = int(syntax.Offset)
	}
	return fmt.Errorf("%s:%d: not JSON: %w", path, lineAtEnd(bytes.TrimRight(content[:end], " \t\n")), err)
}

func lineAtEnd(content []byte) int { return 1 + bytes.Count(content, []byte("\n")) }

func repeatedKey(name string, line int) *model.Problem {
	return &model.Problem{Line: line, Message: fmt.Sprintf("the key %q is repeated, so its first value would be dropped", name)}
}

func repeatedYAMLKey(n *yaml.Node) *model.Problem {
	seen := map[string]bool{}
	for i, inner := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 && inner.Kind == yaml.ScalarNode && inner.Tag != "!!merge" {
			if seen[inner.Value] {
				return repeatedKey(inner.Value, inner.Line)
			}
			seen[inner.Value] = true
		}
		if gap := repeatedYAMLKey(inner); gap != nil {
			return gap
		}
	}
	return nil
}

// repeatedJSONKey takes valid JSON, so that no token can fail.
func repeatedJSONKey(content []byte) *model.Problem {
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber()
	var readValue func() *model.Problem
	readValue = func() *model.Problem {
		token, _ := decoder.Token()
		opening, nested := token.(json.Delim)
		if !nested {
			return nil
		}
		seen := map[json.Token]bool{}
		for decoder.More() {
			if opening == '{' {
				name, _ := decoder.Token()
				if seen[name] {
					return repeatedKey(fmt.Sprint(name), lineAtEnd(content[:decoder.InputOffset()]))
				}
				seen[name] = true
			}
			if gap := readValue(); gap != nil {
				return gap
			}
		}
		_, _ = decoder.Token()
		return nil
	}
	return readValue()
}

// addData lays a file's value into the data.
func (src *sources) addData(file dataFile) error {
	value := file.value
	if value != nil {
		for _, name := range slices.Backward(file.at) {
			value = map[string]any{name: value}
		}
		object, ok := value.(map[string]any)
		if !ok {
			return fmt.Errorf("%s: a data file at the top of a policy path must hold an object", file.path)
		}
		if clash := mergeData(src.data, object); clash != nil {
			return fmt.Errorf("%s: data.%s is also set by %s; every JSON and YAML file under a policy path is data",
				file.path, strings.Join(clash, "."), src.setterOf(clash))
		}
	}
	src.dataFiles = append(src.dataFiles, file)
	return nil
}

// mergeData returns the first path that both set, or nil.
func mergeData(into, from map[string]any) (clash []string) {
	for _, name := range slices.Sorted(maps.Keys(from)) {
		existing, taken := into[name]
		a, aIsObject := existing.(map[string]any)
		b, bIsObject := from[name].(map[string]any)
		switch {
		case !taken:
			into[name] = from[name]
		case !aIsObject || !bIsObject:
			return []string{name}
		default:
			merged := maps.Clone(a) // each file's own value must stay as it was read
			into[name] = merged
			if clash := mergeData(merged, b); clash != nil {
				return append([]string{name}, clash...)
			}
		}
	}
	return nil
}

// setterOf names the file that has set the data at a path.
func (src *sources) setterOf(path []string) string {
	for _, file := range src.dataFiles {
		if file.value != nil && overlap(file.at, path) {
			if _, found := lookUp(file.value, path[min(len(file.at), len(path)):]); found {
				return file.path
			}
		}
	}
	return "another file"
}

// overlap reports whether one path is the other, or leads to it.
func overlap(a, b []string) bool {
	n := min(len(a), len(b))
	return slices.Equal(a[:n], b[:n])
}

// lookUp follows a path through objects.
func lookUp(value any, path []string) (_ any, found bool) {
	for _, name := range path {
		object, _ := value.(map[string]any)
		if value, found = object[name]; !found {
			return nil, false
		}
	}
	return value, true
}
