// Command lag turns the replication lag that a probe reports into a service's
// weight, so that replicas which have fallen behind get less traffic.
//
// Parameters: "probe", the probe's name; "field", the member of a JSON object that holds the lag,
// unless the answer is a bare number; "steps", each with the weight for a lag "below" some number.
package main

import (
	"errors"
	"math"

	"github.com/policy-registrar/registrar/wasm/guest"
	"github.com/policy-registrar/registrar/wasm/guest/setup"
)

// These are Consul's bounds for the weight of a passing instance.
const minWeight, maxWeight = 1, 65535

// A step gives one weight to a whole range, since each change of weight is a write to Consul.
type step struct {
	below  float64
	weight int
}

// These are the parameters, as configure has checked them.
var (
	probe, field string
	steps        []step
)

func init() {
	setup.OnConfigure(configure)
	guest.OnMutate(weigh)
}

func main() {}

func configure(params guest.Values) (err error) {
	probe, field = params.String("probe"), params.String("field")
	if steps, err = stepsIn(params); err != nil {
		return err
	}
	if probe == "" {
		return errors.New("params.probe must be the name of a probe")
	}
	return nil
}

func weigh(in guest.Input) (guest.Mutation, error) {
	result, hasRun := in.Probes[probe]
	if !hasRun {
		return guest.Mutation{}, nil
	}

	// A lag that is not known gets the least weight. An error would leave the last weight in place.
	weight := minWeight
	if lag, isKnown := lagIn(result, field); isKnown {
		weight = weightFor(lag, steps)
	}
	warning := 1
	if own := in.Service.Weights; own != nil {
		warning = min(own.Warning, weight)
	}
	return guest.Mutation{Set: guest.Patch{"weights": guest.Patch{"passing": weight, "warning": warning}}}, nil
}

// lagIn does not trust a negative number, which many programs give for "unknown".
func lagIn(result guest.ProbeResult, field string) (lag float64, isKnown bool) {
	if field == "" {
		lag, isKnown = result.JSON.(float64)
	} else {
		lag, isKnown = result.Object().Number(field)
	}
	hasSucceeded := result.Error == "" && (result.Code == 0 || result.Code == 200)
	return lag, hasSucceeded && isKnown && lag >= 0
}

func weightFor(lag float64, steps []step) int {
	for _, s := range steps {
		if lag < s.below {
			return s.weight
		}
	}
	return minWeight
}

func stepsIn(params guest.Values) (steps []step, _ error) {
	items, _ := params["steps"].([]any)
	if len(items) == 0 {
		return nil, errors.New("params.steps must be a list such as [{ below = 1, weight = 100 }]")
	}
	last := 0.0
	for _, item := range items {
		fields, _ := item.(map[string]any)
		below, _ := guest.Values(fields).Number("below")
		weight, _ := guest.Values(fields).Number("weight")
		if below <= last {
			return nil, errors.New("params.steps: each below must be a number above 0, and above the one before")
		}
		if weight < minWeight || weight > maxWeight || weight != math.Trunc(weight) {
			return nil, errors.New("params.steps: each weight must be a whole number from 1 to 65535")
		}
		steps, last = append(steps, step{below, int(weight)}), below
	}
	return steps, nil
}
