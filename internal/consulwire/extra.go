package consulwire

import (
	"encoding/json"
	"slices"
	"strconv"
)

// Extra is a field of a call that the model lacks. Hooks do not see it, and Consul
// gets it back. Its JSON is a part of the format of gateway.db.
type Extra struct {
	// Path leads to the object by wire names; in a list, a check goes by ID and anything else by index.
	Path  []string        `json:"path"`
	Name  string          `json:"name"`
	Value json.RawMessage `json:"value"`
}

// withExtras puts extras back into a body. Those of an object that a hook removed go with it.
func withExtras(body Object, extras []Extra) Object {
	for _, e := range extras {
		var at any = body
		for _, step := range e.Path {
			at = child(at, step)
		}
		if o, ok := at.(Object); ok {
			o[e.Name] = e.Value
		}
	}
	return body
}

func child(parent any, step string) any {
	if o, ok := parent.(Object); ok {
		if o[step] == nil && slices.Contains([]string{"Connect", "MeshGateway", "Expose"}, step) {
			o[step] = Object{} // the model leaves these out when it knows nothing in them
		}
		return o[step]
	}
	items, _ := parent.([]any)
	for i, item := range items {
		if o, _ := item.(Object); o["CheckID"] == step || o["CheckID"] == nil && strconv.Itoa(i) == step {
			return item
		}
	}
	return nil
}
