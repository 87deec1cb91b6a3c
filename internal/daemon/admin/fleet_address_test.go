package admin

import (
	"net/url"
	"slices"
	"strings"
	"testing"
)

func parsed(t *testing.T, link string) (address, error) {
	t.Helper()
	target, err := url.Parse(link)
	if err != nil {
		t.Fatal(err)
	}
	return parseAddress(target.Query())
}

func TestABadAddressSaysWhatIsWrong(t *testing.T) {
	for query, want := range map[string]string{
		"is=sad": `is has "sad"`, "view=all": `view is "all"`, "page=0": `page is "0"`, "phase=soon": `phase is "soon"`,
		"hook=naming&is=critical": "no list has all of the parameters [hook is]",
	} {
		if _, err := parsed(t, "fleet?"+query); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", query, err, want)
		}
	}
}

func TestThePagesOfAListHaveEachRowOnce(t *testing.T) {
	const team = `R&D #1 "é"`
	for _, total := range []int{0, 1, pageRows, pageRows + 1, 3 * pageRows} {
		items := make([]int, total)
		for i := range items {
			items[i] = i
		}
		var shown []int
		for next := link("view", viewServices, "team", team); next != ""; {
			a, err := parsed(t, next)
			if err != nil || *a.Team != team {
				t.Fatalf("%s is %+v: %v", next, a, err)
			}
			page := pageOf(a, viewServices, items, itself)
			shown, next = append(shown, page.Rows...), page.Next
		}
		if !slices.Equal(shown, items) {
			t.Errorf("of %d rows, the pages have %v", total, shown)
		}
		past, _ := parsed(t, "fleet?view=services&page=9223372036854775807")
		if last := pageOf(past, viewServices, items, itself); last.Last != total {
			t.Errorf("a page past the end of %d rows is %+v", total, last.paging)
		}
	}
}
