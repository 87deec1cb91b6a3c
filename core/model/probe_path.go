package model

import (
	"bytes"
	"encoding/json"
	"strings"
)

// ProbePath is a part of input.probes. The zero value is all of it.
type ProbePath struct {
	// Probe is empty for every probe.
	Probe string
	// Keys lead into a result, as "json" and "lag" do.
	Keys []string
	// OnlyFirstLine narrows the output to its first line that is not blank.
	OnlyFirstLine bool
}

// EqualAt reports whether hooks that read only some parts would see the same. Without any paths it is [ProbeResults.Equal].
func (all ProbeResults) EqualAt(paths []ProbePath, others ProbeResults) bool {
	if len(paths) == 0 || len(all) != len(others) {
		return all.Equal(others)
	}
	for name, a := range all {
		b, found := others[name]
		if !found || a.Code != b.Code || a.Error != b.Error || a.Target != b.Target {
			return false
		}
		for _, path := range paths {
			if (path.Probe == "" || path.Probe == name) && !path.isSameIn(a, b) {
				return false
			}
		}
	}
	return true
}

func (p ProbePath) isSameIn(a, b ProbeResult) bool {
	switch keys := p.Keys; {
	case len(keys) == 0:
		return a.Output == b.Output && bytes.Equal(a.JSON, b.JSON)
	case keys[0] == "output" && p.OnlyFirstLine:
		return firstLine(a.Output) == firstLine(b.Output)
	case keys[0] == "output":
		return a.Output == b.Output
	case keys[0] == "json":
		return bytes.Equal(valueAt(keys[1:], a.JSON), valueAt(keys[1:], b.JSON))
	}
	return true
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return line
}

// valueAt returns nil if the keys lead nowhere.
func valueAt(keys []string, value json.RawMessage) json.RawMessage {
	for _, key := range keys {
		var members map[string]json.RawMessage
		if json.Unmarshal(value, &members) != nil {
			return nil
		}
		value = members[key]
	}
	return value
}
