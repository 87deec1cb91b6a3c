package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"
)

const (
	// keptEvents is the length of a history. Every member reads it with each pointer.
	keptEvents = 20
	// maxNote is in characters, and maxPastReason in bytes.
	maxNote, maxPastReason = 200, 400
)

// CheckNote says why a text cannot be a release's note, or is nil.
func CheckNote(note string) error {
	if !utf8.ValidString(note) {
		return errors.New("it is not UTF-8")
	} else if length := utf8.RuneCountInString(note); length > maxNote {
		return fmt.Errorf("it has %d characters, and the limit is %d", length, maxNote)
	}
	return nil
}

// Event is one roll-out or rollback.
type Event struct {
	// Time is that of its last stage. It is zero if the publisher after it kept no history.
	Time time.Time `json:"time,omitzero"`
	// Release is the digest that it put in force, and empty for a rollback of the first release.
	Release string `json:"release"`
	Note    string `json:"note,omitempty"`
	// Percent is the stage at which a roll-out is, or ended, and zero for one that was completed.
	Percent int `json:"percent,omitempty"`
	// Undoes is set for a rollback, and Reason is why.
	Undoes string `json:"undoes,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// events returns the pointer's own and the earlier ones, the latest first.
func (p Pointer) events() []Event {
	if p.Serial == 0 {
		return nil
	}
	own := Event{Time: p.Time, Release: p.Release.Digest, Note: p.Note, Undoes: p.Undoes, Reason: p.Reason}
	if p.Stage != nil {
		own.Percent = p.Stage.Percent
	}
	if len(p.Past) > 0 {
		return append([]Event{own}, p.Past...)
	}
	// It is the first, or its publisher kept only the digests.
	events := []Event{own}
	if p.Undoes != "" {
		events = append(events, Event{Release: p.Undoes})
		if own.Release != "" {
			events = append(events, Event{Release: own.Release})
		}
	}
	for _, before := range p.Before {
		events = append(events, Event{Release: before.Digest})
	}
	return events
}

// asPast is the [Pointer.Past] of the pointer that follows p.
func (p Pointer) asPast() []Event {
	past := p.events()
	for i := range past {
		past[i].Reason = cut(past[i].Reason, maxPastReason)
	}
	return past[:min(len(past), keptEvents-1)]
}

// Outcome is what has become of an [Event]: one of these two, or a [Phase].
type Outcome string

const (
	// Replaced is a release that a later one has followed.
	Replaced Outcome = "replaced"
	// Rollback is the event that has ended a release.
	Rollback Outcome = "rollback"
)

// HistoryEntry is an event with its outcome. A release that is rolled back has the Reason of that rollback.
type HistoryEntry struct {
	Event
	Outcome Outcome `json:"outcome"`
}

// History lists the roll-outs and rollbacks that the pointer knows of, the latest first. It trusts only a valid pointer.
func (f Fleet) History(ctx context.Context, trust Trust) ([]HistoryEntry, error) {
	c, err := f.Published(ctx, trust)
	if err = cmp.Or(err, c.Doubt); err != nil {
		return nil, err
	}
	progress, err := f.progressOf(ctx, c)
	return c.Pointer.history(progress.Phase), err
}

// history takes the phase that the pointer is in.
func (p Pointer) history(phase Phase) []HistoryEntry {
	inForce := p.Release.Digest
	if p.Stage != nil { // on the members that the stage has not reached
		inForce = p.Previous().Digest
	}
	history := []HistoryEntry{}
	// rollbacks are those whose release has not been met yet.
	var rollbacks []Event
	for i, event := range p.events() {
		entry := HistoryEntry{event, Replaced}
		ending := slices.IndexFunc(rollbacks, func(rollback Event) bool { return rollback.Undoes == event.Release })
		switch {
		case event.Undoes != "":
			entry.Outcome, rollbacks = Rollback, append(rollbacks, event)
		case ending >= 0:
			entry.Outcome, entry.Reason = Outcome(Undone), rollbacks[ending].Reason
			rollbacks = slices.Delete(rollbacks, ending, ending+1)
		case i == 0 && p.Stage != nil:
			entry.Outcome = Outcome(phase)
		case event.Release == inForce:
			entry.Outcome, inForce = Outcome(InForce), ""
		}
		history = append(history, entry)
	}
	return history
}
