package admin

import (
	"slices"
	"strconv"
)

// A list that is shown alone has pages of pageRows. Among others it has its firstRows, and a link to all.
const pageRows, firstRows = 50, 8

// table is the part of a list that an address shows.
type table[Row any] struct {
	paging
	Rows []Row `json:"rows"`
}

// paging says which rows a table has, and where the others are.
type paging struct {
	Total int `json:"total"`
	// Next is the address of the rows that follow, if there are any.
	Next string `json:"next,omitempty"`
	// First and Last count from 1.
	First, Last int    `json:"-"`
	Previous    string `json:"-"`
	// All is the address of the whole list, if this is only its start among other lists.
	All string `json:"-"`
}

// tableOf is nil unless the address shows that view. It makes rows only of the items that it shows.
func tableOf[Item, Row any](a address, view string, items func() []Item, rowOf func(Item) Row) *table[Row] {
	if !slices.Contains(a.lists, view) {
		return nil
	}
	return pageOf(a, view, items(), rowOf)
}

// pageOf shows the last page for one that is past the end, since a list may shrink while it is open.
func pageOf[Item, Row any](a address, view string, items []Item, rowOf func(Item) Row) *table[Row] {
	t := &table[Row]{paging: paging{Total: len(items)}, Rows: []Row{}}
	start, end := 0, min(firstRows, len(items))
	if a.IsOneList() {
		page := min(a.page, max(1, (len(items)+pageRows-1)/pageRows))
		start, end = (page-1)*pageRows, min(page*pageRows, len(items))
		if page > 1 {
			t.Previous = a.With("page", strconv.Itoa(page-1))
		}
		if end < len(items) {
			t.Next = a.With("page", strconv.Itoa(page+1))
		}
	} else {
		t.All = a.With("view", view)
	}
	t.First, t.Last = start+1, end
	for _, item := range items[start:end] {
		t.Rows = append(t.Rows, rowOf(item))
	}
	return t
}

// those returns the items of which something holds.
func those[T any](items []T, holds func(T) bool) (kept []T) {
	for _, item := range items {
		if holds(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
