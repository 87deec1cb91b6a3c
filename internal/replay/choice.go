package replay

import (
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// A match says how well a word names a service. A greater one is better.
type match int

const (
	noMatch match = iota
	byName
	byIDInAnyCase
	byID
)

// IsAbout reports whether a decision is on a service with an ID or a name.
func IsAbout(d model.Decision, idOrName string) bool {
	submitted := d.Service
	if d.Request != nil {
		submitted = d.Request.Service
	}
	return matchOf(d, submitted.Name, idOrName) != noMatch
}

func (r Record) match(idOrName string) match {
	if r.Request == nil {
		return matchOf(r.Decision, r.Service.Name, idOrName)
	}
	return matchOf(r.Decision, r.Request.Service.Name, idOrName)
}

// matchOf takes an ID as people give it: bare, or after its node and its namespace. A sidecar's stands for its parent's.
func matchOf(d model.Decision, submittedName, word string) (best match) {
	scoped := d.ScopedID()
	ids := []string{d.ID, d.Service.ID, scoped.String(), scoped.On("").String()}
	if sidecar := d.Service.Sidecar(); sidecar != nil {
		ids = append(ids, sidecar.ID, scoped.With(sidecar.ID).String())
	}
	if strings.EqualFold(d.Service.Name, word) || strings.EqualFold(submittedName, word) {
		best = byName
	}
	for _, id := range ids {
		if id == word {
			return byID
		} else if strings.EqualFold(id, word) {
			best = byIDInAnyCase
		}
	}
	return best
}

// Choice keeps the last of the records that a word names best.
type Choice struct {
	IDOrName string
	// Record is nil until one has matched.
	Record *Record
	// Count is how many have matched as well as it does, and Services which those were about, up to a few.
	Count    int
	Services []string

	match match
}

const maxServices = 8

// Offer reports whether r is now the choice. Of two with one time, the one that is offered last is.
func (c *Choice) Offer(r Record) bool {
	match := r.match(c.IDOrName)
	if match == noMatch || match < c.match {
		return false
	} else if match > c.match {
		*c = Choice{IDOrName: c.IDOrName, match: match}
	}
	c.Count++
	if service := r.ScopedID().String() + " (source " + r.Source + ")"; len(c.Services) < maxServices && !slices.Contains(c.Services, service) {
		c.Services = append(c.Services, service)
	}
	if c.Record != nil && r.Time.Before(c.Record.Time) {
		return false
	}
	c.Record = &r
	return true
}
