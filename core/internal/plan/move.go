package plan

import (
	"fmt"
	"time"
)

// firstReportWait bounds the wait for a source that has just been started, so that one which hangs stops no other's removals.
const firstReportWait = 10 * time.Second

// moveObjection keeps a record that one source has withdrawn while another may declare it, and cannot tell.
func (p *planner) moveObjection(record *Record, from *Source) string {
	// Sources start together and report in any order. What goes later was seen to go, and waits for none.
	missingAtStart := !record.Missed[from.Name].After(from.FirstReported)
	for _, other := range p.Sources {
		switch due := other.LatestDoubt.Add(firstReportWait); {
		case other.isSureOf(record.Key):
		case other.Name == record.DroppedBy || other.Unknown[record.Key.ID] || other.mayHaveFileOf(record, from):
			return fmt.Sprintf("kept, since it may have moved to source %q, which could not be read in full", other.Name)
		case missingAtStart && other.Reported.IsZero() && due.After(p.Now):
			p.wakeAt(due)
			return fmt.Sprintf("%s, since it may have moved to source %q, which has not reported yet", waitsToRemove, other.Name)
		}
	}
	return ""
}

// mayHaveFileOf reports whether the trouble of s may be the very file that another source has lost. Trouble that is
// older than the loss is not. Of a file that was gone at the start, nobody knows when it went.
func (s *Source) mayHaveFileOf(record *Record, from *Source) bool {
	const ofFiles = "file"
	return s.Kind == ofFiles && from.Kind == ofFiles && !s.LatestDoubt.Before(record.Missed[from.Name].Add(-from.RemovalDelay))
}
