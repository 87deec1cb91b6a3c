package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/policy-registrar/registrar/internal/support/text"
)

// ParamsReader reads files of parameters, for policies and plugins alike, by the rules for data files.
// All that one reader reads counts towards one limit.
type ParamsReader struct {
	// MaxBytes and WasAccepted are as in [Options].
	MaxBytes    int64
	WasAccepted bool

	budget budget
}

// Read returns a file's object, with encoding/json's types, and the origin of each of its keys as "file:line".
func (r *ParamsReader) Read(path string) (params map[string]any, origins map[string]string, _ error) {
	r.budget.limit = cmp.Or(r.MaxBytes, DefaultMaxBytes)
	if info, err := os.Stat(path); err != nil {
		return nil, nil, err
	} else if !info.Mode().IsRegular() {
		return nil, nil, fmt.Errorf("%s: not a regular file", path)
	}
	raw, err := r.budget.read(path, path)
	if err = cmp.Or(err, r.budget.take(path, int64(len(raw)), 0)); err != nil {
		return nil, nil, err
	}
	content, err := decodeText(path, raw)
	if err != nil {
		return nil, nil, err
	}
	file, err := parseData(path, nil, content, &r.budget)
	if err != nil {
		return nil, nil, err
	} else if file.gap != nil && !r.WasAccepted {
		return nil, nil, errors.New(file.gap.String())
	}
	params, isObject := file.value.(map[string]any)
	if !isObject {
		return nil, nil, fmt.Errorf("%s:1: parameters must be an object, not of type %s", path, typeName(file.value))
	}
	if _, inexact := withFloats(params); inexact != "" {
		line := lineAtEnd(content[:max(0, bytes.Index(content, []byte(inexact)))])
		return nil, nil, fmt.Errorf("%s:%d: the number %.40s is too large for a parameter to keep it exactly; put it in quotes", path, line, inexact)
	}
	lines, origins := keyLines(content), map[string]string{}
	for key := range params {
		origins[key] = fmt.Sprintf("%s:%d", path, max(1, lines[key]))
	}
	return params, origins, nil
}

// decodeText returns the content of a policy or data file as UTF-8.
func decodeText(path string, raw []byte) ([]byte, error) {
	content := text.Decode(raw)
	if line, found := text.FirstUnreadable(content); found {
		return nil, fmt.Errorf("%s:%d: %s", path, line, text.Unreadable)
	}
	return content, nil
}

// withFloats turns numbers into float64, in place, as those of a block's params are. inexact is one that would change.
func withFloats(value any) (_ any, inexact json.Number) {
	convert := func(item any) any {
		item, lost := withFloats(item)
		inexact = max(inexact, lost) // the same one, whatever the order
		return item
	}
	switch v := value.(type) {
	case json.Number:
		f, err := v.Float64()
		isWhole := !strings.ContainsAny(string(v), ".eE")
		if err != nil || isWhole && strconv.FormatFloat(f, 'f', -1, 64) != string(v) {
			return f, v
		}
		return f, ""
	case []any:
		for i, item := range v {
			v[i] = convert(item)
		}
	case map[string]any:
		for key, item := range v {
			v[key] = convert(item)
		}
	}
	return value, inexact
}

// keyLines takes an object that has parsed, and returns the line of each key that is written at its top.
func keyLines(content []byte) map[string]int {
	lines := map[string]int{}
	if !json.Valid(content) {
		var document yaml.Node
		if yaml.Unmarshal(content, &document) == nil && len(document.Content) > 0 {
			for member := range slices.Chunk(document.Content[0].Content, 2) {
				lines[member[0].Value] = member[0].Line
			}
		}
		return lines
	}
	decoder := json.NewDecoder(bytes.NewReader(content))
	_, _ = decoder.Token()
	for line, counted := 1, int64(0); decoder.More(); {
		key, _ := decoder.Token()
		line += bytes.Count(content[counted:decoder.InputOffset()], []byte("\n"))
		lines[fmt.Sprint(key)], counted = line, decoder.InputOffset()
		_ = decoder.Decode(new(json.RawMessage))
	}
	return lines
}

// passOver keeps files from being taken as data. One that is missing is for its own reader to report.
func (src *sources) passOver(paths []string) {
	for _, path := range paths {
		if resolved, err := resolve(path); err == nil {
			src.read[resolved] = true
		}
	}
}

// resolve returns the real, absolute path.
func resolve(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	return filepath.Abs(resolved)
}

// withOrigins adds to an error about a policy's parameters where those that it names were written, or else the first of the file.
func (c Config) withOrigins(err error) error {
	if err == nil || len(c.ParamOrigins) == 0 {
		return err
	}
	keys, message := slices.Sorted(maps.Keys(c.ParamOrigins)), err.Error()
	var notes []string
	for _, key := range keys[:min(len(keys), maxKeysSought)] {
		if strings.Contains(message, strconv.Quote(key)) || strings.Contains(message, "params."+key) {
			notes = append(notes, fmt.Sprintf("%s: %q is set here", c.ParamOrigins[key], key))
		}
	}
	if len(notes) == 0 {
		notes = []string{c.ParamOrigins[keys[0]] + ": the parameters are in this file"}
	}
	return fmt.Errorf("%w\n%s", err, strings.Join(notes, "\n"))
}

// maxKeysSought bounds the keys that withOrigins looks for.
const maxKeysSought = 100
