package core

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// The meta keys that mark a service as registrar's. On agents without meta the
// same marks are tags of the form "key=value".
const (
	MetaOwner  = markPrefix + "owner"
	MetaSource = markPrefix + "source"
)

// GatewaySource is the source name of services that belong to the gateway's
// clients. No engine repairs, removes or adopts them.
const GatewaySource = "gateway"

// Version 1 of the marks. docs/architecture.md describes the format; what is
// written here must stay readable by every later release.
const (
	markPrefix      = "registrar-"
	metaState       = markPrefix + "state"
	marksVersion    = "v1"
	fingerprintOpen = "[registrar:"
)

var fingerprintPattern = regexp.MustCompile(`\[registrar:v\d+:([a-z0-9_]+):[0-9a-f]+\]$`)

// marks are what registrar remembers about a service in the provider itself.
type marks struct {
	owner, source string
	sidecar       bool
	// tags is a digest of our own tags, kept while others may override them.
	tags string
	// hidden is a digest of the fields that cannot be read back exactly.
	hidden string
}

func marksFor(s Service, owner, source string, isSidecar bool) marks {
	m := marks{owner: owner, source: source, sidecar: isSidecar}
	if s.EnableTagOverride {
		m.tags = digest(append([]string{}, s.Tags...))
	}
	if s.Proxy != nil || s.Locality != nil || s.AI != nil || s.Token != "" {
		m.hidden = digest([]any{s.ID, s.Port, s.Proxy, s.Locality, s.AI, string(s.Token)})
	}
	return m
}

func (m marks) meta() map[string]string {
	meta := map[string]string{MetaOwner: m.owner, MetaSource: m.source}
	var state string
	if m.sidecar {
		state += ",sidecar"
	}
	if m.tags != "" {
		state += ",tags:" + m.tags
	}
	if m.hidden != "" {
		state += ",hidden:" + m.hidden
	}
	if state != "" {
		meta[metaState] = marksVersion + state
	}
	return meta
}

// readMarks also reads tags, which is where an agent that has since been upgraded keeps them.
func readMarks(s Service) marks {
	values := s.Meta
	if values[MetaOwner] == "" {
		values = map[string]string{}
		for _, tag := range s.Tags {
			if isMarkTag(tag) {
				name, value, _ := strings.Cut(tag, "=")
				values[name] = value
			}
		}
	}
	m := marks{owner: values[MetaOwner], source: values[MetaSource]}
	for item := range strings.SplitSeq(values[metaState], ",") {
		switch name, value, _ := strings.Cut(item, ":"); name {
		case "sidecar":
			m.sidecar = true
		case "tags":
			m.tags = value
		case "hidden":
			m.hidden = value
		}
	}
	return m
}

// Owner returns the owner and the source that a registered service is marked
// with. Both are empty for a service that no registrar wrote.
func (s Service) Owner() (owner, source string) {
	m := readMarks(s)
	return m.owner, m.source
}

func isMarkTag(tag string) bool {
	return strings.HasPrefix(tag, markPrefix) && strings.Contains(tag, "=")
}

// fingerprint stands in for a check's definition, which Consul does not return.
// The initial status is left out because it has no effect on an existing check.
func fingerprint(c Check, registeredAs CheckType) string {
	c.Status = ""
	return fmt.Sprintf("%s%s:%s:%s]", fingerprintOpen, marksVersion, registeredAs, digest([]any{c, registeredAs}))
}

// markedType returns the type in a check's fingerprint, and false if it has none.
func markedType(notes string) (CheckType, bool) {
	match := fingerprintPattern.FindStringSubmatch(notes)
	if match == nil {
		return "", false
	}
	return CheckType(match[1]), true
}

// digest is short: it detects edits, and is too short to stand in for a secret.
func digest[T any](v T) string {
	data, _ := json.Marshal(v) // the model holds only what JSON can express
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}
