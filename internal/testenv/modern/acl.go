package modern

import (
	"maps"
	"net/http"
	"regexp"
)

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

// writeToken keeps the newer kinds of link, which grant nothing here.
func (c *call) writeToken(o object) *answer {
	in, refused := c.within(o)
	kept := take(o, "NodeIdentities")
	if c.since("1.17") {
		maps.Copy(kept, take(o, "TemplatedPolicies"))
	}
	c.withScope(kept, in.namespace)
	c.edit = func(tree any, _ *http.Response) any {
		secret := text(asObject(tree), "SecretID")
		c.mu.Lock()
		c.tokens[secret] = kept
		c.mu.Unlock()
		return c.presentToken(asObject(tree), secret)
	}
	return refused
}

func (c *call) setDefaultToken(o object) *answer {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tokens[""] = c.tokens[text(o, "Token")]
	return nil
}

// presentToken takes a token that was not made here for one of the default partition and namespace.
func (c *call) presentToken(token object, secret string) object {
	if c.isEnterprise() {
		token["Namespace"], token["Partition"] = "default", "default"
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.Copy(token, c.tokens[secret])
	return token
}

func (c *call) namespaceOfToken() string {
	return text(c.presentToken(object{}, c.token), "Namespace")
}

// authorize takes the scope from the item alone.
func (c *call) authorize(item object) *answer {
	c.edit = unchanged
	in, refused := c.within(item)
	if text(item, "Resource") == "service" {
		in.prefixFields(item, in.prefixed, "Segment")
	}
	return refused
}
