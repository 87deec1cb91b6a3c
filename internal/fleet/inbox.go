package fleet

import (
	"context"
	"time"
)

// inbox is a publisher's view of the reports.
type inbox struct {
	Fleet
	index   uint64
	letters map[string]letter
}

// letter is a stored report, or in damage why it cannot be read.
type letter struct {
	Report
	damage error
	index  uint64
}

// refresh waits for a change, for up to a second or until a time that is sooner. It decodes only what has changed.
func (in *inbox) refresh(ctx context.Context, until time.Time) error {
	wait := min(max(time.Until(until), time.Millisecond), pollWait) // Consul takes 0 for five minutes
	entries, index, err := in.KV.List(ctx, in.Key(reports), in.index, wait)
	if err != nil {
		return err
	}
	letters := make(map[string]letter, len(entries))
	for _, entry := range entries {
		l, isKnown := in.letters[entry.Key]
		if !isKnown || l.index != entry.ModifyIndex {
			l.Report, l.damage = decodeReport(entry)
			l.index = entry.ModifyIndex
		}
		letters[entry.Key] = l
	}
	in.index, in.letters = index, letters
	return nil
}

// get is zero for a member without a report of that kind.
func (in *inbox) get(m Listed, kind string) letter { return in.letters[in.reportKey(m.Name(), kind)] }
