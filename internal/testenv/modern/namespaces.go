package modern

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// A name, an ID or a key in the namespace prod is ~~prod~~NAME to the real agent, whose ACLs can then tell namespaces apart.
const prefixMark = "~~"

var prefixPattern = regexp.MustCompile(prefixMark + `([a-z0-9-]+)` + prefixMark)

func withoutPrefixes(text []byte) []byte { return prefixPattern.ReplaceAll(text, nil) }

func namespaceIn(realID string) string {
	if match := prefixPattern.FindStringSubmatch(realID); match != nil {
		return match[1]
	}
	return "default"
}

func (c *call) prefixed(name string) string {
	if c.namespace == "" || c.namespace == "default" || name == "" {
		return name
	}
	return prefixMark + c.namespace + prefixMark + name
}

// prefixedCheck agrees with the IDs that the real agent makes up from those of services.
func (c *call) prefixedCheck(id string) string {
	for _, start := range []string{"service:", "_service_maintenance:"} {
		if rest, isMadeUp := strings.CutPrefix(id, start); isMadeUp {
			return start + c.prefixed(rest)
		}
	}
	return c.prefixed(id)
}

func (c *call) prefixFields(o object, realName func(string) string, names ...string) {
	for _, name := range names {
		if value := text(o, name); value != "" {
			set(o, name, realName(value))
		}
	}
}

// MoveTo makes an Enterprise agent one of a partition. Call it before any other use.
func (a *Agent) MoveTo(partition string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.partition = partition
}

func (a *Agent) ownPartition() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.partition
}

// enterNamespace takes the scope from the URL, a header or the token. A body may override it.
func (c *call) enterNamespace() *answer {
	query := c.r.URL.Query()
	ignoresScope := hasPrefix(c.path, "agent/self", "agent/version", "status/", "acl/token/self", "txn", "internal/acl/authorize")
	switch {
	case !c.isEnterprise() && ignoresScope:
		return nil
	case !c.isEnterprise():
		return c.refuseScope()
	case ignoresScope:
		c.namespace, c.partition = "default", "default"
	default:
		c.namespace = strings.ToLower(cmp.Or(query.Get("ns"), c.r.Header.Get("X-Consul-Namespace"), c.namespaceOfToken()))
		c.partition = cmp.Or(query.Get("partition"), c.r.Header.Get("X-Consul-Partition"), c.ownPartition())
		if c.namespace == "*" && !hasPrefix(c.path, "catalog/node-services/") {
			return invalid("Invalid query parameter: %q - wildcard namespace is not allowed here", "ns")
		} else if refused := c.refuseOtherPartition(); refused != nil {
			return refused
		}
	}
	if query.Has("ns") || query.Has("partition") {
		query.Del("ns")
		query.Del("partition")
		c.r.URL.RawQuery = query.Encode()
	}
	c.r.Header.Del("X-Consul-Namespace")
	return nil
}

// refuseScope is for the community edition, which does not even take the word "default".
func (c *call) refuseScope() *answer {
	for _, scope := range []struct{ parameter, word string }{{"ns", "Namespace"}, {"partition", "Partition"}} {
		switch header := "X-Consul-" + scope.word; {
		case scope.parameter == "ns" && c.path == "catalog/nodes":
		case c.r.Header.Get(header) != "":
			return invalid("Invalid header: %q - %ss are a Consul Enterprise feature", header, scope.word)
		case c.r.URL.Query().Get(scope.parameter) != "":
			return invalid("Invalid query parameter: %q - %ss are a Consul Enterprise feature", scope.parameter, scope.word)
		}
	}
	return nil
}

// refuseOtherPartition is stricter than the servers, which would take the call to that partition.
func (c *call) refuseOtherPartition() *answer {
	if own := c.ownPartition(); c.partition != own {
		return invalid("request targets partition %q which does not match agent partition %q", c.partition, own)
	}
	return nil
}

// within returns the call in the namespace that an object names, and takes its scope out of it.
func (c *call) within(o object) (*call, *answer) {
	if !c.isEnterprise() && c.path != "txn" || o == nil {
		return c, nil // the real agent refuses the fields as unknown
	}
	scope, inner := take(o, "Namespace", "Partition"), *c
	if !c.isEnterprise() {
		return c, nil
	}
	inner.namespace, inner.partition = strings.ToLower(cmp.Or(text(scope, "Namespace"), c.namespace)), cmp.Or(text(scope, "Partition"), c.partition)
	return &inner, inner.refuseOtherPartition()
}

func (c *call) withScope(o object, namespace string) object {
	if c.isEnterprise() && o != nil {
		o["Namespace"], o["Partition"] = namespace, c.ownPartition()
	}
	return o
}

func (c *call) exists(namespace string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return namespace == "" || slices.Contains(c.namespaces, namespace)
}

func (c *call) createNamespace(o object) *answer {
	if !c.isEnterprise() {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.namespaces = append(c.namespaces, text(o, "Name"))
	return success(o)
}

// listNamespaces shows a token of another namespace only its own.
func (c *call) listNamespaces() *answer {
	if !c.isEnterprise() {
		return nil
	}
	own := c.namespaceOfToken()
	c.mu.Lock()
	defer c.mu.Unlock()
	var listed []object
	for _, name := range c.namespaces {
		if own == "default" || own == name {
			listed = append(listed, object{"Name": name, "Partition": c.partition})
		}
	}
	return success(listed)
}
