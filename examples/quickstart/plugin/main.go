// Command plugin lower-cases a service's tags, and adds one for its team.
package main

import (
	"strings"

	"github.com/policy-registrar/registrar/wasm/guest"
)

func init() { guest.OnMutate(tidy) }

func main() {}

func tidy(in guest.Input) (guest.Mutation, error) {
	tags := make([]string, len(in.Service.Tags))
	for i, tag := range in.Service.Tags {
		tags[i] = strings.ToLower(tag)
	}
	edit := guest.Mutation{Set: guest.Patch{"tags": tags}}
	if team := in.Service.Meta["team"]; team != "" {
		edit.AddTags = []string{"team-" + team}
	}
	return edit, nil
}
