package consulwire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/go-version"

	"github.com/policy-registrar/registrar/core/model"
)

// MaxOperations is the most that a version of Consul takes in a transaction. An unknown one counts as recent.
func MaxOperations(consulVersion string) int {
	if v, err := version.NewVersion(consulVersion); err == nil && v.LessThan(version.Must(version.NewVersion("1.14.0"))) {
		return 64
	}
	return 128
}

// SurveyTransaction counts operations without decoding them, up to any fault in the body.
// harmless is set if the body is sound, and all are on KV or sessions.
func SurveyTransaction(body []byte) (operations int, harmless bool) {
	decoder := json.NewDecoder(bytes.NewReader(withoutLongStrings(body)))
	if start, err := decoder.Token(); err != nil || start != json.Delim('[') {
		return 0, false
	}
	harmless = true
	for members := map[string]json.RawMessage{}; decoder.More(); operations++ {
		clear(members)
		if err := decoder.Decode(&members); err != nil {
			return operations, false
		}
		for kind, value := range members {
			harmless = harmless && (string(value) == "null" || Fold(kind) == "kv" || Fold(kind) == "session")
		}
	}
	_, err := decoder.Token()
	return operations, harmless && err == nil
}

// withoutLongStrings empties the strings that are too long to be a kind of operation, since KV values
// are most of a body and slow to parse. Only a body without escapes can be divided at its quotes.
func withoutLongStrings(body []byte) (short []byte) {
	const longest, quote = 64, `"`
	if bytes.IndexByte(body, '\\') >= 0 {
		return body
	}
	inString := false
	for piece := range bytes.SplitAfterSeq(body, []byte(quote)) {
		if inString && len(piece) > longest {
			piece = []byte(quote)
		}
		short, inString = append(short, piece...), !inString
	}
	return short
}

// DecodeTransaction reads the body of txn. defaults are for the operations that name no place.
func DecodeTransaction(body *Node, defaults Place) (*CatalogWrite, error) {
	return decodeOperations(body.Tree(), defaults)
}

// DecodeCommunityTransaction is for the community edition, which ignores the namespace and the partition
// of an operation. It leaves them out, so that the write is judged where it is made.
func DecodeCommunityTransaction(body *Node, defaults Place) (*CatalogWrite, error) {
	tree := body.Tree()
	operations, _ := tree.([]any)
	for _, operation := range operations {
		kinds, _ := operation.(Object)
		for kind, value := range kinds {
			members, _ := value.(Object)
			for name, member := range members {
				if subject, isObject := member.(Object); isObject && Fold(name) == Fold(kind) {
					maps.DeleteFunc(subject, func(key string, _ any) bool { return Fold(key) == "namespace" || Fold(key) == "partition" })
				}
			}
		}
	}
	return decodeOperations(tree, defaults)
}

func decodeOperations(body any, defaults Place) (*CatalogWrite, error) {
	operations, ok := body.([]any)
	if !ok {
		return nil, errors.New("the body must be a list of operations")
	}
	w := &CatalogWrite{operations: operations}
	for i, tree := range operations {
		step, err := operationStep(tree, defaults)
		if err != nil {
			return nil, fmt.Errorf("operation %d: %w", i, err)
		}
		if step != nil {
			step.operation = i
			w.Steps = append(w.Steps, step)
		}
	}
	return w, nil
}

// operationStep returns nil for an operation that does not change the catalog.
func operationStep(tree any, place Place) (*Step, error) {
	operation, err := respell(tree, "an operation", "KV", "Session", "Node", "Service", "Check")
	if err != nil {
		return nil, err
	}
	if len(operation) > 1 {
		return nil, errors.New("it has more than one kind, of which Consul would take only one")
	}
	for kind, value := range operation {
		switch kind {
		case "KV", "Session":
		case "Node", "Service", "Check":
			return verbStep(kind, value, place)
		default:
			return nil, fmt.Errorf("an operation on %q cannot be judged", kind)
		}
	}
	return nil, nil
}

// verbStep takes a verb that it does not know for one that writes.
func verbStep(kind string, tree any, place Place) (*Step, error) {
	o, err := respell(tree, kind, "Verb", "Node", kind)
	if err != nil {
		return nil, err
	}
	if o[kind] == nil {
		o[kind] = Object{}
	}
	if kind == "Service" {
		place.Node, _ = o["Node"].(string)
	}
	verb, _ := o["Verb"].(string)
	switch {
	case verb == "get":
		return nil, nil
	case verb == "delete" || verb == "delete-cas":
		return deleteStep(kind, o[kind], place)
	case kind == "Node":
		return nodeStep(o[kind], place)
	case kind == "Service":
		return serviceStep(o, place)
	}
	if err := settleDurations(o[kind]); err != nil {
		return nil, err
	}
	step, err := checkStep(o[kind], place)
	if err == nil && verb == "cas" {
		step.IfIndex = step.Check.ModifyIndex
	}
	return step, err
}

func nodeStep(tree any, place Place) (*Step, error) {
	var n struct {
		Node, Address, Partition, PeerName string
		Meta, TaggedAddresses              map[string]string
	}
	_, err := readObject(tree, "a node", &n, "Node", "Address", "Partition", "PeerName", "Meta", "TaggedAddresses")
	node := model.Node{Name: n.Node, Address: n.Address, Meta: n.Meta, TaggedAddresses: n.TaggedAddresses}
	return &Step{Action: SetNode, Place: place.within(n.Node, n.Partition, ""), Node: node}, cmp.Or(err, refusePeer(n.PeerName))
}

func deleteStep(kind string, tree any, place Place) (*Step, error) {
	var d struct{ Node, Partition, Namespace, PeerName, ID, CheckID string }
	if _, err := readObject(tree, kind, &d, "Node", "Partition", "Namespace", "PeerName", "ID", "CheckID"); err != nil || d.PeerName != "" {
		return nil, err
	}
	switch kind {
	case "Service":
		return &Step{Action: DeleteService, Place: place.within("", d.Partition, d.Namespace), ID: d.ID}, nil
	case "Check":
		return &Step{Action: DeleteCheck, Place: place.within(d.Node, d.Partition, d.Namespace), ID: d.CheckID}, nil
	}
	return &Step{Action: DeleteNode, Place: place.within(d.Node, d.Partition, "")}, nil
}

func refusePeer(name string) error {
	if name != "" {
		return errors.New("a write with a PeerName cannot be judged")
	}
	return nil
}

// settleDurations leaves one name for each duration of a check. In a transaction, and only
// there, Consul also knows names such as IntervalDuration, and prefers them.
func settleDurations(check any) error {
	o, err := respell(check, "a check", "Definition")
	if err != nil || o["Definition"] == nil {
		return err
	}
	for _, name := range []string{"Interval", "Timeout", "DeregisterCriticalServiceAfter"} {
		definition, err := respell(o["Definition"], "a check's Definition", name, name+"Duration")
		if err != nil {
			return err
		}
		rename(definition, name+"Duration", name)
	}
	return nil
}

// keptOperations are the indexes of the client's operations that are forwarded.
func (w *CatalogWrite) keptOperations() (kept []int) {
	for i := range w.operations {
		if !slices.ContainsFunc(w.Steps, func(s *Step) bool { return s.operation == i && s.dropped }) {
			kept = append(kept, i)
		}
	}
	return kept
}

func (w *CatalogWrite) editedOperations() []any {
	operations := []any{}
	for _, i := range w.keptOperations() {
		operations = append(operations, w.operations[i])
	}
	for _, check := range w.added {
		operations = append(operations, Object{"Check": Object{"Verb": "set", "Check": check}})
	}
	return operations
}

// ClientsAnswer returns Consul's answer in terms of the operations that the client sent: errors
// have their indexes, and checks that were added have no results.
func (w *CatalogWrite) ClientsAnswer(answer []byte) []byte {
	kept := w.keptOperations()
	if w.registration != nil || len(kept) == len(w.operations) && len(w.added) == 0 {
		return answer
	}
	var response struct {
		Results []json.RawMessage
		Errors  []struct {
			OpIndex int
			What    string
		}
	}
	if json.Unmarshal(answer, &response) != nil {
		return answer // an error in plain text
	}
	response.Results = response.Results[:max(len(response.Results)-len(w.added), 0)]
	for i, e := range response.Errors {
		response.Errors[i].OpIndex = len(w.operations) - 1 // for a check that was added
		if e.OpIndex < len(kept) {
			response.Errors[i].OpIndex = kept[e.OpIndex]
		}
	}
	edited, _ := json.Marshal(response) // it has just been decoded
	return edited
}
