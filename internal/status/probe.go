package status

import (
	"slices"
	"strconv"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// Probe is the last result of one of a service's probes. It never has the output.
type Probe struct {
	Name string `json:"name"`
	// Code is the HTTP or exit status. It is nil beside an Error, and before the first result.
	Code  *int   `json:"code,omitempty"`
	Error string `json:"error,omitempty"`
	// Time is zero before the first result.
	Time time.Time `json:"time,omitzero"`
}

func probesOf(statuses []model.ProbeStatus) (probes []Probe) {
	for _, s := range statuses {
		probe := Probe{Name: s.Name, Error: s.Error, Time: s.At}
		if s.Error == "" && !s.At.IsZero() {
			probe.Code = &s.Code
		}
		probes = append(probes, probe)
	}
	return probes
}

// String leaves out the age, so that it changes only with the result.
func (p Probe) String() string {
	switch {
	case p.Error != "":
		return "probe " + p.Name + " fails: " + p.Error
	case p.Code == nil:
		return "probe " + p.Name + ": no result yet"
	}
	return "probe " + p.Name + ": code " + strconv.Itoa(*p.Code)
}

// WithAge is String with the age of the result, if there is one.
func (p Probe) WithAge(now time.Time) string {
	if p.Time.IsZero() {
		return p.String()
	}
	return p.String() + ", " + Ago(p.Time, now)
}

// HasFailingProbe reports whether a last result is an error. No code counts as one, since a replica may well answer 503.
func (s Service) HasFailingProbe() bool {
	return slices.ContainsFunc(s.Probes, func(p Probe) bool { return p.Error != "" })
}
