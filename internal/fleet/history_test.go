package fleet

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestAHistoryIsBounded(t *testing.T) {
	var p Pointer
	for n := range uint64(100) {
		p = Pointer{Serial: n + 1, Note: strings.Repeat("<", maxNote), Undoes: "x", Reason: strings.Repeat("<", maxText), Past: p.asPast()}
	}
	sealed, err := p.seal(nil)
	if err != nil || len(sealed) > 100<<10 || len(p.history(InForce)) != keptEvents {
		t.Errorf("%d events in %d bytes: %v", len(p.history(InForce)), len(sealed), err)
	}
}

func TestAPointerWithoutAPastHasTheHistoryOfItsDigests(t *testing.T) {
	p := Pointer{Serial: 1, Release: Ref{Digest: "b"}, Before: []Ref{{Digest: "a"}}, Undoes: "c", Reason: "harm"}
	var got []string
	for _, entry := range p.history(Undone) {
		got = append(got, fmt.Sprintf("%s %s %s", entry.Release, entry.Outcome, entry.Reason))
	}
	if want := []string{"b rollback harm", "c rolled back harm", "b in force ", "a replaced "}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
