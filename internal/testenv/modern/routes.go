package modern

import (
	"net/http"
	"slices"
	"strings"
)

// route prepares a call for the real agent, or answers it.
func (c *call) route() *answer {
	if key, _ := c.idAfter(c.prefixed, "kv/"); namespaceIn(key) != "default" {
		c.edit = unchanged
	}
	if c.r.Method == http.MethodGet {
		return c.read()
	}
	switch c.path {
	case "agent/service/register":
		return c.editBody(c.registerChanges)
	case "agent/check/register":
		return c.editBody(c.registerCheck)
	case "catalog/register", "catalog/deregister":
		return c.editBody(c.writeCatalog)
	case "txn":
		c.edit = c.presentResults
		return c.editItems(c.writeOperation)
	case "internal/acl/authorize":
		return c.editItems(c.authorize)
	case "config":
		return c.editBody(c.storeEntry)
	case "namespace":
		return c.editBody(c.createNamespace)
	case "agent/token/default":
		return c.editBody(c.setDefaultToken)
	case "acl/policy":
		return c.editBody(c.createPolicy)
	}
	if c.r.Method == http.MethodPut && hasPrefix(c.path+"/", "acl/token/") {
		return c.editBody(c.writeToken)
	}
	return c.writeByID()
}

func (c *call) editBody(edit func(object) *answer) *answer {
	tree, _ := c.body()
	if asObject(tree) == nil {
		return nil
	}
	own := edit(asObject(tree))
	c.setBody(encode(tree))
	return own
}

func (c *call) editItems(edit func(object) *answer) *answer {
	tree, isJSON := c.body()
	for _, item := range children(object{"items": tree}, "items") {
		if own := edit(item); own != nil {
			return own
		}
	}
	if isJSON {
		c.setBody(encode(tree))
	}
	return nil
}

// idAfter returns the rest of the path as the real agent knows it, if the path has one of the prefixes.
func (c *call) idAfter(realID func(string) string, prefixes ...string) (id string, found bool) {
	for _, prefix := range prefixes {
		if id, found := strings.CutPrefix(c.path, prefix); found {
			if id != realID(id) {
				c.r.URL.Path, c.r.URL.RawPath = "/v1/"+prefix+realID(id), ""
			}
			return realID(id), true
		}
	}
	return "", false
}

func (c *call) writeByID() *answer {
	if id, ok := c.idAfter(c.prefixed, "agent/service/deregister/"); ok {
		return c.ifUnknown("service", id)
	}
	if id, ok := c.idAfter(c.prefixed, "agent/service/maintenance/"); ok {
		c.onFailure = func(string) *answer { return c.ifUnknown("service", id) }
	}
	if id, ok := c.idAfter(c.prefixedCheck, "agent/check/deregister/"); ok {
		return c.ifUnknown("check", id)
	}
	if id, ok := c.idAfter(c.prefixedCheck, "agent/check/update/", "agent/check/pass/", "agent/check/warn/", "agent/check/fail/"); ok {
		c.onFailure = func(string) *answer { return c.ifUnknown("check", id) }
	}
	return nil
}

// ifUnknown refuses a call about a service or a check that the agent lacks. It looks at the token first.
func (c *call) ifUnknown(kind, realID string) *answer {
	if c.held(kind + "s")[realID] != nil {
		return nil
	}
	if _, status := c.list("checks", c.token); status == http.StatusForbidden {
		return refusal(status, "ACL not found")
	}
	return refusal(http.StatusNotFound, "Unknown %[1]s ID %[2]q. Ensure that the %[1]s ID is passed, not the %[1]s name.", kind, withoutPrefixes([]byte(realID)))
}

func (c *call) read() *answer {
	switch c.path {
	case "agent/self":
		c.edit = c.presentSelf
	case "agent/version":
		if c.since("1.16") {
			return success(object{"HumanVersion": c.version, "FIPS": ""})
		}
	case "namespaces":
		return c.listNamespaces()
	case "acl/token/self":
		c.edit = func(tree any, _ *http.Response) any { return c.presentToken(asObject(tree), c.token) }
	case "catalog/services":
		c.edit = c.presentNames
	case "catalog/nodes":
		c.edit = c.presentAll
	case "agent/services", "agent/checks":
		c.edit = c.presentListing
		c.prefixFilter()
	default:
		_, isOfOne := c.idAfter(c.prefixed, "agent/service/", "agent/health/service/id/", "agent/health/service/name/", "health/service/", "health/connect/", "health/checks/", "catalog/service/")
		if isOfOne || hasPrefix(c.path, "catalog/node/", "catalog/node-services/", "health/node/", "health/state/") {
			c.edit = c.presentAll
			c.prefixFilter()
		}
	}
	return nil
}

// prefixFilter gives a filter by ServiceID the ID that the real agent knows.
func (c *call) prefixFilter() {
	query := c.r.URL.Query()
	if before, id, found := strings.Cut(query.Get("filter"), `ServiceID=="`); found {
		query.Set("filter", before+`ServiceID=="`+c.prefixed(id))
		c.r.URL.RawQuery = query.Encode()
	}
}

func hasPrefix(path string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}
