package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/consulapi"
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
	Effects
	// Omitted counts the findings and violations that the limit on its size has left out.
	Omitted int `json:"omitted,omitempty"`
	// Anywhere is set by a member that judges its services as another node would. Older ones do not know baselines.
	Anywhere bool `json:"anywhere,omitempty"`
}

// Effects are the differences that other hooks make. They hold no secrets.
type Effects struct {
	// Judged counts the submitted services, Denied those that are newly denied, and Rewritten those that are admitted differently.
	Judged    int `json:"judged"`
	Denied    int `json:"denied"`
	Rewritten int `json:"rewritten"`
	// StillDenied counts the running services that the hooks in force deny too.
	StillDenied int `json:"still_denied,omitempty"`
	// NotJudged counts the services for which the time ran out. Each is among the findings, as an error.
	NotJudged int `json:"not_judged,omitempty"`
	// Findings have the gravest first. Their instances name a node only if it is not the member's.
	Findings []audit.Finding `json:"findings,omitempty"`
	// Healthy are the rewritten instances that were healthy before.
	Healthy []Watched `json:"healthy,omitempty"`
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

// Watched is an instance under the name that it has once it is rewritten.
type Watched struct {
	Service   string `json:"service"`
	Namespace string `json:"namespace,omitempty"`
	ID        string `json:"id"`
	// Node is empty for the member's own.
	Node string `json:"node,omitempty"`
}

// maxText bounds the errors in a report.
const maxText = 1024

func cut(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size-len("…")], "") + "…"
}

// encode shortens the largest list until the report fits. The counts stay whole, and the gravest findings go last.
func (r Report) encode(limit int) []byte {
	r.Format, r.Error, r.Failure = format, cut(r.Error, maxText), cut(r.Failure, maxText)
	for {
		encoded, _ := json.Marshal(r) // strings and numbers
		if len(encoded) <= limit {
			return encoded
		}
		findings, lacking, covered := bytesIn(r.Findings), bytesIn(r.Lacking), bytesIn(r.Covered)
		switch max(findings, lacking, covered, bytesIn(r.Healthy)) {
		case 0: // escapes can make a text six times as long
			r.Error, r.Failure = cut(r.Error, maxText/4), cut(r.Failure, maxText/4)
			encoded, _ = json.Marshal(r)
			return encoded
		case findings:
			r.Omitted += shorten(&r.Findings)
		case lacking:
			r.Omitted += shorten(&r.Lacking)
		case covered:
			shorten(&r.Covered)
		default:
			shorten(&r.Healthy)
		}
	}
}

func bytesIn[T Covered | Violation | Watched | audit.Finding](list []T) int {
	if len(list) == 0 {
		return 0
	}
	encoded, _ := json.Marshal(list) // strings and numbers
	return len(encoded)
}

// shorten drops the last quarter of a list, and returns how many that are.
func shorten[T any](list *[]T) (dropped int) {
	kept := len(*list) * 3 / 4
	dropped, *list = len(*list)-kept, (*list)[:kept]
	return dropped
}

func (f Fleet) reportKey(member, kind string) string { return f.Key(reports + member + "/" + kind) }

func (f Fleet) writeReport(ctx context.Context, member, kind string, r Report) error {
	_, err := f.KV.Do(ctx, consulapi.Op{Verb: "set", Key: f.reportKey(member, kind), Value: r.encode(f.ReportSize)})
	return err
}

func decodeReport(entry consulapi.Entry) (r Report, _ error) {
	if err := json.Unmarshal(entry.Value, &r); err != nil || r.Format == 0 {
		return Report{}, fmt.Errorf("%s is not a report", entry.Key)
	} else if r.Format != format {
		return Report{}, fmt.Errorf("%s has the format %d, and this registrar reads %d; upgrade it", entry.Key, r.Format, format)
	}
	return r, nil
}
