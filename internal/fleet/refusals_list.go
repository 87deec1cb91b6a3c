package fleet

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/policy-registrar/registrar/core/model"
)

const (
	// maxName bounds each text of a refusal but its reason.
	maxName = 256
	// listHeadSize is the room for all of a stored value but its services, its node and its owner.
	listHeadSize = 256
	// longPending is how long a service waits before that is worth a write.
	longPending = 30 * time.Second
)

// movingParts are what differs between two tries that end the same: dates, times, ages and the ports of clients.
var movingParts = regexp.MustCompile(`\d{4}-\d\d-\d\d([T ]\d\d:\d\d)?(:\d\d)?(\.\d+)?|\b\d\d:\d\d:\d\d(\.\d+)?|\b\d{10,}\b|` +
	`:\d+->|\b(for|in|after) ([\d.]+[a-zµ]{1,2})+\b|([\d.]+[a-zµ]{1,2})+ ago\b`)

// gist is equal for two refusals that say the same.
func (r Refusal) gist() Refusal {
	r.Since, r.Reason = time.Time{}, movingParts.ReplaceAllString(r.Reason, "…")
	if r.Source == model.GatewaySource { // that is its client's address
		r.Origin = ""
	}
	return r
}

// submission tells the refusals of one member apart.
type submission struct{ source, node, namespace, id string }

func (r Refusal) submission() submission { return submission{r.Source, r.Node, r.Namespace, r.ID} }

func (r Refusal) serviceName() string { return r.Namespace + "/" + strings.ToLower(r.Name) }

func (r Refusal) shortened() Refusal {
	for _, name := range []*string{&r.ID, &r.Namespace, &r.Node, &r.Name, &r.AdmittedName, &r.Team, &r.Source, &r.Origin} {
		*name = cut(strings.ToValidUTF8(*name, "?"), maxName)
	}
	r.Reason, r.Since = cut(strings.ToValidUTF8(r.Reason, "?"), maxText), r.Since.UTC().Truncate(time.Second)
	return r
}

// next returns the list that follows r, of at most limit bytes when stored. What says the same as before
// keeps its words and its age, so that the list is equal to r unless there is news.
func (r Refusals) next(current []Refusal, now time.Time, limit int) Refusals {
	published := make(map[submission]Refusal, len(r.Services))
	for _, refusal := range r.Services {
		published[refusal.submission()] = refusal
	}
	var candidates []Refusal
	for _, refusal := range current {
		refusal = refusal.shortened()
		before, isPublished := published[refusal.submission()]
		// Every service is pending for a moment, also one that is judged again after a restart or a reload.
		isUndecided := refusal.State == model.StatePending && !refusal.Outdated && now.Sub(refusal.Since) < longPending
		switch {
		case isPublished && (isUndecided || before.gist() == refusal.gist()):
			candidates = append(candidates, before)
		case !isUndecided:
			candidates = append(candidates, refusal)
		}
	}

	list := Refusals{Node: r.Node, Owner: r.Owner, Changed: r.Changed, Services: []Refusal{}}
	room := limit - listHeadSize - encodedSize(r.Node) - encodedSize(r.Owner)
	for _, refusal := range inFairOrder(candidates) {
		if size := refusal.size(); size <= room {
			list.Services, room = append(list.Services, refusal), room-size
		} else {
			list.Omitted.Add(refusal)
		}
	}
	return list
}

// size is the room that a refusal takes in a stored list.
func (r Refusal) size() int { return encodedSize(r) + len(",") }

func encodedSize[T string | Refusal](value T) int {
	encoded, _ := json.Marshal(value) // strings and a time
	return len(encoded)
}

// inFairOrder sorts refusals so that a list can end anywhere: every name has one before any has two, teams take turns,
// and so do the reasons of one name. The order does not depend on time.
func inFairOrder(refusals []Refusal) []Refusal {
	slices.SortFunc(refusals, func(a, b Refusal) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Namespace, b.Namespace),
			cmp.Compare(a.Node, b.Node), cmp.Compare(a.Source, b.Source))
	})
	refusals = takingTurns(refusals, func(r Refusal) string {
		return r.serviceName() + "\n" + strings.Map(withoutDigits, strings.ReplaceAll(r.Reason, r.ID, ""))
	})
	var ordered []Refusal
	for _, round := range rounds(refusals, Refusal.serviceName) {
		ordered = append(ordered, takingTurns(round, func(r Refusal) string { return r.Team })...)
	}
	return ordered
}

func withoutDigits(r rune) rune {
	if unicode.IsDigit(r) {
		return -1
	}
	return r
}

func takingTurns(refusals []Refusal, groupOf func(Refusal) string) []Refusal {
	return slices.Concat(rounds(refusals, groupOf)...)
}

// rounds returns the first of each group, then the second of each, and so on.
func rounds(refusals []Refusal, groupOf func(Refusal) string) (all [][]Refusal) {
	taken := map[string]int{}
	for _, refusal := range refusals {
		group := groupOf(refusal)
		round := taken[group]
		taken[group]++
		if round == len(all) {
			all = append(all, nil)
		}
		all[round] = append(all[round], refusal)
	}
	return all
}

// isLike reports whether two lists of one member say the same, in any order.
func (r Refusals) isLike(other Refusals) bool {
	isMissing := func(refusal Refusal) bool { return !slices.Contains(other.Services, refusal) }
	return r.Omitted == other.Omitted && len(r.Services) == len(other.Services) && !slices.ContainsFunc(r.Services, isMissing)
}

// addsNameTo reports whether r has a service that an earlier list has not, or has not as refused.
func (r Refusals) addsNameTo(earlier Refusals) bool {
	return slices.ContainsFunc(r.Services, func(now Refusal) bool {
		return !slices.ContainsFunc(earlier.Services, func(then Refusal) bool {
			return then.State.IsRefused() == now.State.IsRefused() && then.Name == now.Name && then.Namespace == now.Namespace
		})
	})
}
