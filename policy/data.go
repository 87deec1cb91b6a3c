package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/util"

	"github.com/policy-registrar/registrar/core/model"
)

// dataFile is a file of data that has parsed.
type dataFile struct {
	path string
	// at is where below data its value lands.
	at []string
	// value is nil once it is among the data.
	value any
	// added has the names that it was the first to set, by the pathKey of their object.
	added map[string][]string
	// gap, if set, is how the value says less than the file was meant to.
	gap *model.Problem
}

// parseData reads decoded content, and notes what OPA would drop in silence. Unlike OPA, it takes
// only JSON from a file that is named as JSON.
func parseData(path string, at []string, content []byte, b *budget) (dataFile, error) {
	file, isJSON := dataFile{path: path, at: at}, json.Valid(content)
	if !isJSON && strings.EqualFold(filepath.Ext(path), ".json") && len(bytes.TrimSpace(content)) > 0 {
		return file, jsonError(path, content)
	}
	cost := yamlCost
	if isJSON {
		cost = jsonCost
	}
	err := b.take(path, 0, cost(content))
	switch {
	case err != nil:
	case isJSON:
		file.gap, file.value = repeatedJSONKey(content), util.MustUnmarshalJSON(content)
	default:
		file.value, file.gap, err = readYAML(path, content, b)
	}
	if err != nil {
		return file, err
	}
	if file.gap == nil && file.value == nil {
		file.gap = &model.Problem{Line: 1, Message: "the file holds no data; is it cut off? To have none on purpose, write {}"}
	}
	if file.gap != nil {
		file.gap.Origin = path
	}
	return file, nil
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
	return &model.Problem{Line: line, Message: fmt.Sprintf("the key %.100q is repeated, so its first value would be dropped", name)}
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
		file.added = map[string][]string{}
		if clash := file.merge(src.data, object, nil); clash != nil {
			return fmt.Errorf("%s: data.%s is also set by %s; every JSON and YAML file under a policy path is data",
				file.path, strings.Join(clash, "."), src.setterOf(clash))
		}
	}
	file.value = nil
	src.dataFiles = append(src.dataFiles, file)
	return nil
}

// merge adds the members of from to into, both of which lie at a path. It returns the first path that both set, or nil.
func (file *dataFile) merge(into, from map[string]any, at []string) (clash []string) {
	key := pathKey(at)
	for _, name := range slices.Sorted(maps.Keys(from)) {
		existing, taken := into[name]
		a, aIsObject := existing.(map[string]any)
		b, bIsObject := from[name].(map[string]any)
		switch {
		case !taken:
			into[name], file.added[key] = from[name], append(file.added[key], name)
		case !aIsObject || !bIsObject:
			return append(at, name)
		default:
			if clash := file.merge(a, b, append(at, name)); clash != nil {
				return clash
			}
		}
	}
	return nil
}

func pathKey(path []string) string { return fmt.Sprintf("%q", path) }

// setterOf names the file that has set the data at a path.
func (src *sources) setterOf(path []string) string {
	for i, name := range slices.Backward(path) {
		for _, file := range src.dataFiles {
			if slices.Contains(file.added[pathKey(path[:i])], name) {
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
