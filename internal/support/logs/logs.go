// Package logs keeps a log from repeating itself.
package logs

// Worthwhile picks the first of a run of like events, and then ever fewer: the 10th, the 100th, the 1000th.
func Worthwhile(times int) bool {
	for times >= 10 && times%10 == 0 {
		times /= 10
	}
	return times == 1
}

// Added returns the items of now that before lacks.
func Added[T comparable](before, now []T) (items []T) {
	known := make(map[T]bool, len(before))
	for _, item := range before {
		known[item] = true
	}
	for _, item := range now {
		if !known[item] {
			items = append(items, item)
		}
	}
	return items
}
