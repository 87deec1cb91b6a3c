package fleet

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// The two reports of a member: on a candidate, and on a release that a stage has brought it.
const planReport, stageReport = "plan", "stage"

// Report is what one release does to one member's services.
type Report struct {
	Format int `json:"format"`
	// Serial is that of the candidate, or the one with which the roll-out began.
	Serial  uint64 `json:"serial"`
	Release string `json:"release"`
	// Error is why the release does not load there, and Failure the first error of one of its hooks.
	Error   string `json:"error,omitempty"`
	Failure string `json:"failure,omitempty"`
	// Unable is set if Error is an [UnableError].
	Unable bool `json:"unable,omitempty"`
	Effects
	// Omitted counts the findings and violations that did not fit its key. Whole then has them, except from older members.
	Omitted int    `json:"omitted,omitempty"`
	Whole   Pieces `json:"whole,omitzero"`
	// Critical is only in the publisher's own report, and has the [digestOf] instances.
	Critical []string `json:"critical,omitempty"`
	// Anywhere is set by a member that judges its services as another node would. Older ones do not know baselines.
	Anywhere bool `json:"anywhere,omitempty"`
}

// Effects are the differences that other hooks make. They hold no secrets.
type Effects struct {
	// Judged counts the submitted services, Denied those that are newly denied, and Rewritten those that are admitted differently.
	Judged    int `json:"judged"`
	Denied    int `json:"denied"`
	Rewritten int `json:"rewritten"`
	// DeniedByResult counts those of Denied that are denied only with the last results of their probes.
	DeniedByResult int `json:"denied_by_result,omitempty"`
	// RefusesCommands is set if the release has a probe with a command, which the member would not run.
	RefusesCommands bool `json:"refuses_commands,omitempty"`
	// StillDenied counts the running services that the hooks in force deny too.
	StillDenied int `json:"still_denied,omitempty"`
	// NotJudged counts the services for which the time ran out. Each is among the findings, as an error.
	NotJudged int `json:"not_judged,omitempty"`
	// Findings have the gravest first. Their instances name a node only if it is not the member's.
	Findings []audit.Finding `json:"findings,omitempty"`
	// Running counts the judged services that are registered, and Moved those whose name, address or port changes.
	// Move describes one of those.
	Running int    `json:"running,omitempty"`
	Moved   int    `json:"moved,omitempty"`
	Move    string `json:"move,omitempty"`
	// Unprobed counts the moves to another address or port that change no check, and UnprobedMove describes one.
	Unprobed     int    `json:"unprobed,omitempty"`
	UnprobedMove string `json:"unprobed_move,omitempty"`
	// Healthy are the rewritten instances that the member knows to have been healthy before. OtherWatched are the rest,
	// such as sidecars and catalog writes, whose health only the catalog has.
	Healthy      []Watched `json:"healthy,omitempty"`
	OtherWatched []Watched `json:"other_watched,omitempty"`
	// FailsWithinMS is how long a check may take to fail, of the instances that are reached or checked differently.
	FailsWithinMS int64 `json:"fails_within_ms,omitempty"`
	// Lacking are the new violations of running services that a baseline could tolerate, and does not.
	Lacking []Violation `json:"lacking,omitempty"`
	// Covered are the running instances that were judged by their submissions. A plan judges the rest from the catalog.
	Covered []Covered `json:"covered,omitempty"`
}

// Covered is an instance that a member has judged, with the claims of its next registration.
type Covered struct {
	// Instance is from [digestOf].
	Instance string        `json:"instance"`
	Claims   []model.Claim `json:"claims,omitempty"`
}

// digestOf names an instance in few bytes. The key has no node if that is the member's own.
func digestOf(key model.Key) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%q", key.Node, key.Namespace, key.ID))
	return base64.RawURLEncoding.EncodeToString(sum[:9])
}

// UnableError is a fault of a member that would keep any release from it, such as a full disk.
type UnableError struct{ Cause error }

func (e *UnableError) Error() string { return e.Cause.Error() }

func (e *UnableError) Unwrap() error { return e.Cause }

// setError takes nil for none.
func (r *Report) setError(err error) {
	r.Error = redact.Text(text.OfError(err))
	_, r.Unable = errors.AsType[*UnableError](err)
}
