package view

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-bexpr"
)

// Filter is the parameter "filter" of a listing. It fails for a selector that only a later Consul knows, or that an entry lacks.
type Filter func(entry json.RawMessage) (matches bool, _ error)

// ServiceFilter is for agent/services.
func ServiceFilter(expression string) Filter { return filterOf[api.AgentService](expression) }

// CheckFilter is for agent/checks.
func CheckFilter(expression string) Filter { return filterOf[filteredCheck](expression) }

// filteredCheck has the selectors of agent/checks.
type filteredCheck struct {
	Node, Namespace, Partition                 string
	CheckID, Name, Type, Status, Notes, Output string
	ServiceID, ServiceName                     string
	ServiceTags                                []string
}

// filterOf evaluates with Consul's own library, so that an expression means the same.
func filterOf[Entry any](expression string) Filter {
	evaluator, invalid := bexpr.CreateEvaluatorForType(expression, nil, new(Entry))
	return func(data json.RawMessage) (_ bool, err error) {
		defer func() {
			if cause := recover(); cause != nil { // as it does for a field of a block that the entry lacks
				err = fmt.Errorf("the filter has panicked: %v", cause)
			}
		}()
		if invalid != nil {
			return false, invalid
		}
		entry := new(Entry)
		if err := json.Unmarshal(data, entry); err != nil {
			return false, err
		}
		return evaluator.Evaluate(entry)
	}
}

// Amend turns the agent's filtered listing into that of the view. whole is the agent's listing without
// the filter, and shown the view of that. The agent's choice stands for an entry that the view leaves as it is.
func (f Filter) Amend(filtered, whole, shown Object) {
	for id := range filtered {
		if shown[id] == nil { // it has gone between the two reads
			delete(filtered, id)
		}
	}
	for id, entry := range shown {
		if bytes.Equal(entry, whole[id]) {
			continue
		}
		matches, err := f(entry)
		if matches || err != nil && filtered[id] != nil {
			filtered[id] = entry
		} else {
			delete(filtered, id)
		}
	}
}
