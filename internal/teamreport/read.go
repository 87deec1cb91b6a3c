package teamreport

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/policy-registrar/registrar/internal/support/text"
)

// maxFileBytes is several times the report on 100,000 instances that all have violations.
const maxFileBytes = 256 << 20

const howToMake = "make one with `registrar audit --by team --format json`"

// Read reads a saved report, in any encoding that [text.Decode] knows.
func Read(path string) (Report, error) {
	file, err := os.Open(path)
	if err != nil {
		return Report{}, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return Report{}, err
	}
	if len(content) > maxFileBytes {
		return Report{}, fmt.Errorf("%s is larger than the limit of %d MiB", path, maxFileBytes>>20)
	}
	content = text.Decode(content)
	if line, found := text.FirstUnreadable(content); found {
		return Report{}, fmt.Errorf("%s:%d: %s", path, line, text.Unreadable)
	}
	return parse(path, content)
}

func parse(path string, content []byte) (r Report, _ error) {
	if len(bytes.TrimSpace(content)) == 0 {
		return r, fmt.Errorf("%s is empty, as it is if this command's output goes to it; %s", path, howToMake)
	}
	// A value of the wrong type does not keep the rest from being read, and a newer format may have any.
	err := json.Unmarshal(content, &r)
	lineAt := func(offset int64) int { return 1 + bytes.Count(content[:max(offset-1, 0)], []byte("\n")) }
	if syntax, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax {
		return r, fmt.Errorf("%s:%d: it is not JSON (%w); %s", path, lineAt(syntax.Offset), err, howToMake)
	}
	mistyped, isMistyped := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case r.Kind == kind && r.Format > format:
		return r, fmt.Errorf("%s has the format %d, and this registrar reads %d; use a newer registrar", path, r.Format, format)
	case r.Kind == kind && isMistyped:
		return r, fmt.Errorf("%s:%d: %s cannot be a JSON %s", path, lineAt(mistyped.Offset), mistyped.Field, mistyped.Value)
	case r.Kind == kind && err != nil:
		return r, fmt.Errorf("%s: %w", path, err)
	case r.Kind != kind || r.Format < 1 || r.Teams == nil || r.Time.IsZero():
		return r, fmt.Errorf("%s is not a report by team; %s", path, howToMake)
	}
	isListed := map[string]bool{}
	for _, team := range r.Teams {
		if isListed[team.Name] {
			return r, fmt.Errorf("%s has the team %q twice", path, team.Name)
		}
		isListed[team.Name] = true
		if counted := team.Counts.NewViolations + team.Counts.KnownViolations; counted != len(team.Violations) {
			return r, fmt.Errorf("%s counts %d violations of the team %q, and lists %d", path, counted, team.Name, len(team.Violations))
		}
	}
	return r, nil
}
