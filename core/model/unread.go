package model

import (
	"fmt"
	"strings"
)

// Unread is a field of the hook input that registrar has tried to read and could not. The input has an
// empty value or a guess in its place, so no answer that depends on it may be used.
type Unread struct {
	// Path is below the input's root, as in ["node", "datacenter"].
	Path   []string
	Reason string
}

// Error is what a hook that needs the field fails with.
func (u Unread) Error() string {
	return fmt.Sprintf("input.%s is not known: %s", strings.Join(u.Path, "."), u.Reason)
}

// UnreadIn returns the fields of a request that the agent has refused to tell.
func UnreadIn(r Request) (fields []Unread) {
	env := r.Environment
	if env.Refusal == "" {
		return nil
	}
	add := func(path ...string) { fields = append(fields, Unread{path, env.Refusal}) }
	if _, isFromCatalog := r.Source.Attributes["catalog_node"]; !isFromCatalog {
		add("node")
	} else if env.Node.Datacenter == "" {
		add("node", "datacenter")
	}
	if env.ConsulVersion == "" {
		add("consul", "version")
	}
	return fields
}
