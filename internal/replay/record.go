// Package replay keeps a decision together with its request, and has hooks judge that again.
// The decision log and the admin listener give out the same [Record], which holds no secret.
package replay

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// Format is the version of a [Record]. Fields are added without a change of it.
const Format = 1

// Record is one line of the decision log.
type Record struct {
	Format int       `json:"format"`
	Time   time.Time `json:"time"`
	Source string    `json:"source"`
	// Hooks is empty if none was asked.
	Hooks   string `json:"hooks"`
	Release string `json:"release,omitempty"`
	model.Decision
	// Request is nil in a line of an older release.
	Request *Request `json:"request,omitempty"`
}

// NewRecord leaves out the secrets of a decision.
func NewRecord(at time.Time, source string, d model.Decision) Record {
	r := Record{Format: Format, Time: at.UTC(), Source: source, Hooks: d.Hooks, Release: d.Release, Decision: d}
	r.Service = d.Service.Redacted()
	if d.Request != nil {
		r.Request = new(Store(*d.Request, d))
	}
	return r
}

// Check says why a record cannot be judged again, in words that follow "the decision".
func (r Record) Check() error {
	switch {
	case r.Format > Format:
		return fmt.Errorf("has format %d, from a newer release; this one reads format %d", r.Format, Format)
	case r.Request == nil:
		return fmt.Errorf("is from an older release, and lacks the submission, the caller, the node, the previous version and the probes, "+
			"so it cannot be judged again; its verdict was %s", strings.TrimSuffix(string(r.Verdict)+": "+r.Reason(), ": "))
	case r.Request.Source.Kind == "":
		return errors.New("has a request that lacks its source, so it cannot be judged again")
	}
	return nil
}
