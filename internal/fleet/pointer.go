package fleet

import (
	"cmp"
	"crypto"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"
)

// Ref names a release. It is zero for none.
type Ref struct {
	Digest string `json:"digest"`
	Size   int    `json:"size"`
	// URL is where it is served, if it is not in KV.
	URL string `json:"url,omitempty"`
}

var digestPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Short is a digest as people see it, and "none" for none.
func Short(digest string) string { return cmp.Or(digest[:min(len(digest), 12)], "none") }

// The kinds of pointer. A candidate is only for a plan, and no member puts it in force.
const kindPointer, kindCandidate = "pointer", "candidate"

// keptReleases counts the one in force too.
const keptReleases = 5

// Pointer says what is in force. All of it is signed.
type Pointer struct {
	Kind   string    `json:"kind"`
	Prefix string    `json:"prefix"`
	Serial uint64    `json:"serial"`
	Time   time.Time `json:"time"`
	// Release is zero after a rollback to a release that is not known here. Each member then goes by its own disk.
	Release Ref `json:"release,omitzero"`
	// Before are the earlier releases, the latest first.
	Before []Ref `json:"before,omitempty"`
	// Stage is nil unless a roll-out is under way.
	Stage *Stage `json:"stage,omitempty"`
	// Accept overrides the members' brakes.
	Accept bool `json:"accept,omitempty"`
	// TimeoutMS is how long its publisher waits for an answer. Older publishers do not say.
	TimeoutMS int64 `json:"timeout_ms,omitempty"`
	// Undoes is the digest of the release that a rollback has ended, and Reason why.
	Undoes string `json:"undoes,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Note is what its publisher said of the release. Past is the history before this roll-out or rollback, the latest first.
	Note string  `json:"note,omitempty"`
	Past []Event `json:"past,omitempty"`
}

// previewTime is how long a member may judge its services. The rest of the timeout is for loading and reporting.
func (p Pointer) previewTime() time.Duration {
	if p.TimeoutMS <= 0 {
		return 5 * time.Minute
	}
	return time.Duration(p.TimeoutMS) * time.Millisecond / 3 * 2
}

// Stage says which members run the release so far, without listing them all.
type Stage struct {
	// Rollout is the serial with which the roll-out began.
	Rollout uint64 `json:"rollout"`
	Percent int    `json:"percent"`
	// First are members that are in it by name. Through is the highest rank of the others that are.
	First   []string `json:"first,omitempty"`
	Through string   `json:"through,omitempty"`
}

// rank orders the members anew for each release, so that the same node is not always first.
func rank(digest, member string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(digest+member)))
}

// Reaches reports whether a member is to run the pointer's release.
func (p Pointer) Reaches(member string) bool {
	return p.Stage == nil || slices.Contains(p.Stage.First, member) || rank(p.Release.Digest, member) <= p.Stage.Through
}

// Previous is zero if there is none.
func (p Pointer) Previous() Ref {
	if len(p.Before) == 0 {
		return Ref{}
	}
	return p.Before[0]
}

// For returns the release that a member is to run. It is zero if the pointer leaves that to the member.
func (p Pointer) For(member string) Ref {
	if p.Reaches(member) {
		return p.Release
	}
	return p.Previous()
}

// envelope is a pointer as it is stored. The signature is over the bytes of the payload.
type envelope struct {
	Format    int             `json:"format"`
	Payload   json.RawMessage `json:"payload"`
	Signature []byte          `json:"signature,omitempty"`
}

// seal signs with a signer, unless that is nil.
func (p Pointer) seal(signer crypto.Signer) (_ []byte, err error) {
	e := envelope{Format: format}
	if e.Payload, err = json.Marshal(p); err == nil && signer != nil {
		e.Signature, err = sign(signer, e.Payload)
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(e)
}

// open returns a stored pointer of one kind, if it is for this fleet and has a trusted signature.
func (f Fleet) open(stored []byte, kind string, trust Trust) (p Pointer, _ error) {
	var e envelope
	if err := json.Unmarshal(stored, &e); err != nil || e.Format == 0 {
		return p, errors.New("it is not what registrar writes")
	} else if e.Format != format {
		return p, fmt.Errorf("it has the format %d, and this registrar reads %d; upgrade it", e.Format, format)
	}
	if err := trust.verify(e.Payload, e.Signature); err != nil {
		return p, err
	}
	err := json.Unmarshal(e.Payload, &p)
	isMalformed := func(r Ref) bool { return !digestPattern.MatchString(r.Digest) || r.Size <= 0 }
	switch {
	case err != nil:
	case p.Kind != kind:
		err = fmt.Errorf("it is a %s, not a %s", p.Kind, kind)
	case p.Prefix != f.Prefix:
		err = fmt.Errorf("it is for the prefix %q", p.Prefix)
	case slices.ContainsFunc(p.Before, isMalformed) || isMalformed(p.Release) && (p.Release != Ref{} || p.Undoes == "" || p.Stage != nil):
		err = errors.New("it names no release by a digest and a size")
	}
	if err != nil {
		return Pointer{}, err
	}
	return p, nil
}

// fingerprint tells one stored pointer from another.
func fingerprint(stored []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(stored)) }
