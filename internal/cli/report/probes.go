package report

import (
	"fmt"

	"github.com/policy-registrar/registrar/core/model"
)

// probed is what people may see of a probe's result: a Code or an Error, and never the output.
type probed struct {
	Name  string `json:"name"`
	Code  *int   `json:"code,omitempty"`
	Error string `json:"error,omitempty"`
}

// probesOf returns the results that a decision rests on.
func probesOf(d model.Decision) (all []probed) {
	if d.Probing == nil {
		return nil
	}
	for _, p := range d.Probing.Probes {
		if result, hasRun := d.Probing.Results[p.Name]; hasRun && result.Error != "" {
			all = append(all, probed{Name: p.Name, Error: result.Error})
		} else if hasRun {
			all = append(all, probed{Name: p.Name, Code: &result.Code})
		}
	}
	return all
}

func (r probed) String() string {
	if r.Error != "" {
		return fmt.Sprintf("probe %s failed: %s", r.Name, r.Error)
	}
	return fmt.Sprintf("probe %s: code %d", r.Name, *r.Code)
}
