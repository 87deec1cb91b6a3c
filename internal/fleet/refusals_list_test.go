package fleet

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

var noon = time.Date(2026, 5, 1, 12, 0, 0, 0, time.UTC)

func deniedAtNoon(team, name, id, reason string) Refusal {
	return Refusal{ID: id, Name: name, Team: team, Source: model.GatewaySource, State: model.StateDenied, Since: noon, Reason: reason}
}

func TestNoFloodCrowdsOutAnotherRefusal(t *testing.T) {
	for what, flood := range map[string]func(n int) Refusal{
		"IDs of one name":   func(n int) Refusal { return deniedAtNoon("shop", "api", fmt.Sprint("a", n), "no check") },
		"names of one team": func(n int) Refusal { return deniedAtNoon("ads", fmt.Sprint("a", n), fmt.Sprint("a", n), "no check") },
		"reasons that are long and need escapes": func(n int) Refusal {
			return deniedAtNoon("shop", "api", fmt.Sprint("a", n), strings.Repeat("<\x00", 2000))
		},
	} {
		others := []Refusal{deniedAtNoon("shop", "web", "z1", "bad tag"), deniedAtNoon("shop", "api", "z2", "bad port")}
		all := slices.Clone(others)
		for n := range 1000 {
			all = append(all, flood(n))
		}
		for _, limit := range []int{4 << 10, DefaultReportSize} {
			list := Refusals{Node: "n", Owner: "default", Changed: noon}.next(all, noon, limit)
			stored, _ := json.Marshal(storedRefusals{format, list})
			omitted := len(all) - len(list.Services)
			if len(stored) > limit || list.Omitted != (Counts{Services: omitted, Denied: omitted}) {
				t.Errorf("%s: %d bytes of %d, with %d listed and %+v omitted", what, len(stored), limit, len(list.Services), list.Omitted)
			}
			for _, other := range others {
				if !slices.Contains(list.Services, other) {
					t.Errorf("%s: %s is not within %d bytes", what, other.ID, limit)
				}
			}
		}
	}
}

func TestOnlyNewsChangesAList(t *testing.T) {
	hourLater := noon.Add(time.Hour)
	for _, test := range []struct {
		before, after string
		isNews        bool
	}{
		{"frozen at 2026-05-01T12:00:00.123Z", "frozen at 2026-05-02T13:01:02.5Z", false},
		{"it is 12:00:01", "it is 13:00:09", false},
		{"now is 1777636800000000000", "now is 1777640400000000000", false},
		{"expired 59s ago", "expired 1m2.5s ago", false},
		{"no answer for 3s", "no answer for 1h0m3s", false},
		{"read tcp 127.0.0.1:40001->127.0.0.1:8500", "read tcp 127.0.0.1:51234->127.0.0.1:8500", false},
		{"port 80 is privileged", "port 81 is privileged", true},
		{"interval 1s is too short", "interval 2s is too short", true},
	} {
		first := Refusals{}.next([]Refusal{deniedAtNoon("", "web", "web", test.before)}, noon, DefaultReportSize)
		retry := deniedAtNoon("", "web", "web", test.after)
		retry.Since, retry.Origin = hourLater, "127.0.0.1:50000"
		if isNews := !first.next([]Refusal{retry}, hourLater, DefaultReportSize).isLike(first); isNews != test.isNews {
			t.Errorf("%q after %q is news: %t", test.after, test.before, isNews)
		}
	}
}

func TestAServiceIsListedAsPendingOnlyAfterAWhile(t *testing.T) {
	denied := Refusals{}.next([]Refusal{deniedAtNoon("", "web", "web", "no check")}, noon, DefaultReportSize)
	pending := []Refusal{deniedAtNoon("", "web", "web", "waiting for a decision")}
	pending[0].State = model.StatePending
	soon, late := noon.Add(longPending-time.Second), noon.Add(longPending)
	if got := (Refusals{}).next(pending, soon, DefaultReportSize); len(got.Services) > 0 {
		t.Errorf("a new service is listed at once: %+v", got)
	}
	if got := denied.next(pending, soon, DefaultReportSize); !got.isLike(denied) {
		t.Errorf("a service that is judged again has changed the list: %+v", got)
	}
	if got := denied.next(pending, late, DefaultReportSize); !slices.Equal(got.Services, pending) {
		t.Errorf("a service that has long been pending: %+v", got)
	}
}

func TestWritesAreLimitedAfterABurst(t *testing.T) {
	var allowed allowance
	writes := 0
	for second := range 3600 {
		if allowed.take(noon.Add(time.Duration(second)*time.Second), time.Minute) == 0 {
			writes++
		}
	}
	if want := writeBurst + 59; writes != want {
		t.Errorf("%d writes in an hour, want %d", writes, want)
	}
}
