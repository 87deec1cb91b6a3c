// Package marks is the format of what registrar remembers in a registry itself:
// who owns a service, and digests of what cannot be read back.
//
// This is version 1, which docs/architecture.md describes. Every later release
// must read what is written here.
package marks

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// The meta keys of the marks. On agents without meta they are tags of the form "key=value".
const (
	Prefix    = "registrar-"
	OwnerKey  = Prefix + "owner"
	SourceKey = Prefix + "source"
	stateKey  = Prefix + "state"
)

// MemberSource marks the service by which a registrar is a member of a fleet. No source can have that name.
const MemberSource = "(fleet)"

// MemberIDStart is followed by the owner, in the ID of that service and of its check.
const MemberIDStart = "registrar:"

// MemberID is the ID of that service.
func MemberID(owner string) string { return MemberIDStart + owner }

// IsMember reports whether these marks and an ID are those of a member.
func (m Marks) IsMember(id string) bool { return m.Source == MemberSource && id == MemberID(m.Owner) }

// FingerprintStart begins the mark in a check's notes.
const FingerprintStart = "[registrar:"

const version = "v1"

// Marks are the marks of one service. They are zero on a service that no registrar wrote.
type Marks struct {
	Owner, Source string
	Sidecar       bool
	// Tags is a digest of our own tags, kept while others may override them.
	Tags string
	// Probed lists the tags that follow probes, and so stay ours while others may override the rest. See [AddProbed].
	Probed string
	// Hidden is a digest of the fields that cannot be read back exactly.
	Hidden string
}

// Meta returns m as meta pairs.
func (m Marks) Meta() map[string]string {
	meta := map[string]string{OwnerKey: m.Owner, SourceKey: m.Source}
	var state string
	if m.Sidecar {
		state += ",sidecar"
	}
	if m.Tags != "" {
		state += ",tags:" + m.Tags
	}
	if m.Probed != "" {
		state += ",probed:" + m.Probed
	}
	if m.Hidden != "" {
		state += ",hidden:" + m.Hidden
	}
	if state != "" {
		meta[stateKey] = version + state
	}
	return meta
}

// Read also looks in the tags, where an agent that has since been upgraded keeps the marks.
func Read(meta map[string]string, tags []string) Marks {
	if meta[OwnerKey] == "" {
		meta = map[string]string{}
		for _, tag := range tags {
			if IsTag(tag) {
				name, value, _ := strings.Cut(tag, "=")
				meta[name] = value
			}
		}
	}
	m := Marks{Owner: meta[OwnerKey], Source: meta[SourceKey]}
	for item := range strings.SplitSeq(meta[stateKey], ",") {
		switch name, value, _ := strings.Cut(item, ":"); name {
		case "sidecar":
			m.Sidecar = true
		case "tags":
			m.Tags = value
		case "probed":
			m.Probed = value
		case "hidden":
			m.Hidden = value
		}
	}
	return m
}

// MaxProbed tags fit in the value of a meta pair, beside the other marks.
const MaxProbed = 48

func digestOfTag(tag string) string { return Digest(tag)[:7] }

// AddProbed returns a list of tags with more, each as a short digest. Beyond [MaxProbed], the oldest of the others go.
func AddProbed(list string, tags []string) string {
	digests := strings.FieldsFunc(list, func(r rune) bool { return r == '.' })
	var current []string
	for _, tag := range tags {
		digest := digestOfTag(tag)
		if current = append(current, digest); !slices.Contains(digests, digest) {
			digests = append(digests, digest)
		}
	}
	excess := len(digests) - MaxProbed
	digests = slices.DeleteFunc(digests, func(digest string) bool {
		goes := excess > 0 && !slices.Contains(current, digest)
		if goes {
			excess--
		}
		return goes
	})
	return strings.Join(digests[:min(len(digests), MaxProbed)], ".")
}

// HasProbed reports whether a list has a tag.
func HasProbed(list, tag string) bool { return strings.Contains(list, digestOfTag(tag)) }

// IsKey reports whether a meta key is a mark.
func IsKey(name string) bool { return strings.HasPrefix(name, Prefix) }

// IsTag reports whether a tag is a mark.
func IsTag(tag string) bool { return IsKey(tag) && strings.Contains(tag, "=") }

// Fingerprint ends the notes of a check. It says that the check is ours, and
// stands in for its definition, which Consul does not return.
func Fingerprint(checkType, digest string) string {
	return FingerprintStart + version + ":" + checkType + ":" + digest + "]"
}

var fingerprintPattern = regexp.MustCompile(`\[registrar:v\d+:([a-z0-9_]+):[0-9a-f]+\]$`)

// CheckType returns the type in the fingerprint of a check's notes, or "" if they have none.
func CheckType(notes string) string {
	if match := fingerprintPattern.FindStringSubmatch(notes); match != nil {
		return match[1]
	}
	return ""
}

// Digest is short: it detects edits, and is too short to stand in for a secret.
func Digest[T any](v T) string {
	data, _ := json.Marshal(v) // the model holds only what JSON can express
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}
