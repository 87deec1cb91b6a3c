package fleet

import (
	"context"
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
)

// inbox is a view of the reports, as they were at one moment.
type inbox struct {
	Fleet
	index   uint64
	entries map[string]consulapi.Entry
	// letters spare decoding a report again.
	letters map[string]letter
}

// letter is a stored report, or in damage why it cannot be read.
type letter struct {
	Report
	damage error
	index  uint64
}

// refresh waits for a change, for up to a second or until a time that is sooner.
func (in *inbox) refresh(ctx context.Context, until time.Time) error {
	wait := min(max(time.Until(until), time.Millisecond), pollWait) // Consul takes 0 for five minutes
	entries, index, err := in.KV.List(ctx, in.Key(reports), in.index, wait)
	if err == nil {
		in.index = index
		in.take(entries)
	}
	return err
}

func (in *inbox) take(entries []consulapi.Entry) {
	in.entries = make(map[string]consulapi.Entry, len(entries))
	for _, entry := range entries {
		in.entries[entry.Key] = entry
	}
	if in.letters == nil {
		in.letters = map[string]letter{}
	}
}

// get is zero for a member without a report of that kind.
func (in *inbox) get(m Listed, kind string) letter { return in.read(in.reportKey(m.Name(), kind)) }

func (in *inbox) read(key string) letter {
	entry, found := in.entries[key]
	if !found {
		return letter{}
	}
	l := in.letters[key]
	if l.index != entry.ModifyIndex || l.damage != nil { // a piece may have come back
		l.Report, l.damage = decodeReport(entry, in.entries)
		l.index = entry.ModifyIndex
		in.letters[key] = l
	}
	return l
}
