package catalog

import (
	"encoding/json"

	"github.com/policy-registrar/registrar/core/model"
)

// hasLocality reports whether a transaction would erase something of the node: its operation on a node has no such field.
func (n *node) hasLocality() bool {
	var listed struct{ Locality object }
	_ = json.Unmarshal(n.listed, &listed) // a node that does not exist has none
	return listed.Locality != nil
}

// registration is the body of catalog/register that changes the node as wanted, and keeps the rest of it.
func (n *node) registration(want model.Node) object {
	var listed object
	_ = json.Unmarshal(n.listed, &listed) // it has been decoded before
	body := object{"Node": n.Name, "Address": want.Address, "NodeMeta": want.Meta, "TaggedAddresses": want.TaggedAddresses}
	for _, name := range []string{"ID", "Partition", "Locality"} {
		if listed[name] != nil {
			body[name] = listed[name]
		}
	}
	return body
}
