package fleet

import (
	"context"
	"fmt"
	"net/http"

	"github.com/policy-registrar/registrar/internal/consulapi"
)

// Phase is how far the pointer's release has come.
type Phase string

// The phases.
const (
	// NoRelease: no valid pointer is published.
	NoRelease Phase = "none"
	// RollingOut: a stage is published, and a publisher has the lock.
	RollingOut Phase = "rolling out"
	// Halted: a stage is published, and its publisher has stopped or was killed. It stays so until someone acts.
	Halted Phase = "halted"
	// Staged is one of those two, for a token that may not read the publisher's lock.
	Staged Phase = "staged"
	// InForce: the roll-out is complete.
	InForce Phase = "in force"
	// RollingBack: a rollback is published, and a member still has the release that it ends.
	RollingBack Phase = "rolling back"
	// Undone: a rollback is published, and no member that can be seen has the release that it ends.
	Undone Phase = "rolled back"
)

// Progress is the state of the last roll-out or rollback, in the words that every view shows.
type Progress struct {
	Phase Phase `json:"phase"`
	// Summary is one phrase, such as "the roll-out of release 2a899b03259c has halted at 10%".
	Summary string `json:"summary"`
	// Detail says who is behind, what is not known, or what to do. It may be empty.
	Detail string `json:"detail,omitempty"`
}

// phaseOfStage tells from the publisher's lock whether anyone drives the stage that c has.
func (f Fleet) phaseOfStage(ctx context.Context, c Current) (Phase, error) {
	lock, err := f.KV.Get(ctx, f.Key(PublisherKey))
	switch {
	case consulapi.Status(err) == http.StatusForbidden:
		return Staged, nil
	case err != nil || lock.Session != "":
		return RollingOut, err
	}
	pointer, err := f.KV.Get(ctx, f.Key(pointerKey))
	if pointer.ModifyIndex != c.entry.ModifyIndex { // the publisher has finished since c was read
		return RollingOut, err
	}
	return Halted, err
}

func (f Fleet) progressOf(ctx context.Context, c Current) (Progress, error) {
	pointer := c.Pointer
	switch {
	case c.Doubt != nil:
		return Progress{Phase: NoRelease, Summary: "no valid release is published"}, nil //nolint:nilerr // the status lists the doubt as a problem
	case pointer.Serial == 0:
		return Progress{Phase: NoRelease, Summary: "no release has been published"}, nil
	case pointer.Stage != nil:
		phase, err := f.phaseOfStage(ctx, c)
		return f.progressOfStage(pointer, phase), err
	case pointer.Undoes != "":
		return progressOfRollback(c), nil
	}
	progress := Progress{Phase: InForce, Summary: fmt.Sprintf("release %s is in force", Short(pointer.Release.Digest))}
	if behind := membersThat(c.Members, func(m Listed) bool { return m.Release != pointer.Release.Digest }); len(behind) > 0 {
		progress.Detail = "it has not reached " + Few(behind)
	}
	return progress, nil
}

func (f Fleet) progressOfStage(pointer Pointer, phase Phase) Progress {
	name, percent := Short(pointer.Release.Digest), pointer.Stage.Percent
	switch phase {
	case Halted:
		return Progress{
			Phase: phase, Summary: fmt.Sprintf("the roll-out of release %s has halted at %d%%", name, percent),
			Detail: "no command drives it; run `registrar fleet apply` again to go on, or run `registrar fleet rollback`",
		}
	case Staged:
		return Progress{
			Phase: phase, Summary: fmt.Sprintf("release %s has reached %d%%", name, percent),
			Detail: fmt.Sprintf(`whether a command still drives it is not known; the token needs key %q { policy = "read" }`,
				f.Key(PublisherKey)),
		}
	default:
		return Progress{Phase: phase, Summary: fmt.Sprintf("release %s is being rolled out, and has reached %d%%", name, percent)}
	}
}

// progressOfRollback claims nothing of all members, since some may be down or hidden from the token.
func progressOfRollback(c Current) Progress {
	undone := c.Pointer.Undoes
	progress := Progress{Phase: Undone, Summary: fmt.Sprintf("release %s is rolled back", Short(undone))}
	if inForce := c.Pointer.Release.Digest; inForce != "" {
		progress.Summary += " to release " + Short(inForce)
	}
	if behind := membersThat(c.Members, func(m Listed) bool { return m.Release == undone }); len(behind) > 0 {
		progress = Progress{
			Phase: RollingBack, Summary: fmt.Sprintf("the rollback of release %s is not complete", Short(undone)),
			Detail: "the release is still on " + Few(behind),
		}
	}
	return progress
}

// membersThat names the members of which something holds, and marks those that are down.
func membersThat(members []Listed, holds func(Listed) bool) (names []string) {
	for _, m := range members {
		switch {
		case !holds(m):
		case m.Down:
			names = append(names, m.String()+" (down)")
		default:
			names = append(names, m.String())
		}
	}
	return names
}
