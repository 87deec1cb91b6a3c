package modern

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// A name or an ID in the namespace prod is ~~prod~~NAME to the real agent, whose ACLs can then tell namespaces apart.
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

// enterNamespace takes the scope from the URL, a header or the token. A body may override it.
func (c *call) enterNamespace() *answer {
	query := c.r.URL.Query()
	namespace := cmp.Or(query.Get("ns"), c.r.Header.Get("X-Consul-Namespace"))
	partition := cmp.Or(query.Get("partition"), c.r.Header.Get("X-Consul-Partition"), "default")
	switch {
	case !c.isEnterprise() && namespace != "":
		return invalid(`Invalid query parameter: "ns" - Namespaces are a Consul Enterprise feature`)
	case !c.isEnterprise() && partition != "default":
		return invalid(`Invalid query parameter: "partition" - Partitions are a Consul Enterprise feature`)
	case !c.isEnterprise():
		return nil
	case partition != "default":
		return wrongPartition(partition)
	case namespace == "*" && !hasPrefix(c.path, "catalog/node-services/"):
		return invalid("Invalid query parameter: %q - wildcard namespace is not allowed here", "ns")
	}
	c.namespace = strings.ToLower(cmp.Or(namespace, c.namespaceOfToken()))
	if query.Has("ns") || query.Has("partition") {
		query.Del("ns")
		query.Del("partition")
		c.r.URL.RawQuery = query.Encode()
	}
	c.r.Header.Del("X-Consul-Namespace")
	return nil
}

func wrongPartition(partition string) *answer {
	return invalid("request targets partition %q which does not match agent partition %q", partition, "default")
}

// within returns the call in the namespace that an object names, and takes its scope out of it.
func (c *call) within(o object) (*call, *answer) {
	if !c.isEnterprise() {
		return c, nil // the real agent refuses the fields as unknown
	}
	scope, inner := take(o, "Namespace", "Partition"), *c
	inner.namespace = strings.ToLower(cmp.Or(text(scope, "Namespace"), c.namespace))
	if partition := cmp.Or(text(scope, "Partition"), "default"); partition != "default" {
		return c, wrongPartition(partition)
	}
	return &inner, nil
}

func (c *call) withScope(o object, namespace string) object {
	if c.isEnterprise() && o != nil {
		o["Namespace"], o["Partition"] = namespace, "default"
	}
	return o
}

func (c *call) namespaceOfToken() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.tokens[c.token], "default")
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
			listed = append(listed, object{"Name": name, "Partition": "default"})
		}
	}
	return success(listed)
}

var (
	serviceRule      = regexp.MustCompile(`\bservice(_prefix)?\s+"`)
	inEveryNamespace = regexp.MustCompile(`(?s)^\s*namespace_prefix\s+""\s*\{(.*)\}\s*$`)
)

// createPolicy confines the rules for services to the policy's namespace, unless they all stand in a block for every one.
func (c *call) createPolicy(o object) *answer {
	in, refused := c.within(o)
	switch rules := text(o, "Rules"); {
	case in.namespace == "":
	case inEveryNamespace.MatchString(rules):
		set(o, "Rules", inEveryNamespace.ReplaceAllString(rules, "$1"))
	case in.namespace == "default":
		set(o, "Rules", rules+"\nservice_prefix \""+prefixMark+`" { policy = "deny" }`)
	default:
		set(o, "Rules", serviceRule.ReplaceAllString(rules, "${0}"+prefixMark+in.namespace+prefixMark))
	}
	return refused
}

func (c *call) writeToken(o object) *answer {
	in, refused := c.within(o)
	c.edit = func(tree any, _ *http.Response) any {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.tokens[text(asObject(tree), "SecretID")] = in.namespace
		return c.withScope(asObject(tree), in.namespace)
	}
	return refused
}

// authorize takes the namespace from the item alone.
func (c *call) authorize(item object) *answer {
	if c.isEnterprise() {
		c.namespace = "default"
	}
	c.edit = func(tree any, _ *http.Response) any { return tree } // which strips the prefixes
	in, refused := c.within(item)
	if text(item, "Resource") == "service" {
		in.prefixFields(item, in.prefixed, "Segment")
	}
	return refused
}
