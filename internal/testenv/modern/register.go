package modern

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"
)

// fieldsKey is the meta by which a service finds what the real agent was not given of it.
const fieldsKey = "modern-fields"

func (c *call) registerService(s object) *answer {
	in, refused := c.within(s)
	if refused != nil {
		return refused
	}
	sidecar := child(child(s, "Connect"), "SidecarService")
	if sidecar != nil {
		_, _ = c.within(sidecar) // it is in its parent's, whatever it names
		for _, inherited := range []string{"Meta", "Locality"} {
			if isEmpty(get(sidecar, inherited)) && !isEmpty(get(s, inherited)) {
				set(sidecar, inherited, clone(child(s, inherited)))
			}
		}
	}
	if name := cmp.Or(unknownInUpstreams(s), unknownInUpstreams(sidecar)); name != "" {
		return invalid("Request decode failed: json: unknown field %q", name)
	}
	if fault := faultOf(s, text(s, "Kind"), false); fault != "" {
		return invalid("Validation failed: 1 error occurred:\n\t* %s\n\n", fault)
	}
	if fault := faultOf(sidecar, "connect-proxy", true); fault != "" {
		return invalid("Failed Validation: 1 error occurred:\n\t* %s\n\n", fault)
	}
	if fault := faultOfChecks(checksOf(s)...); fault != "" {
		return invalid("Invalid check: %s", fault)
	}
	if fault := faultOfChecks(checksOf(sidecar)...); fault != "" {
		return invalid("Invalid check in sidecar_service: %s", fault)
	}

	id := cmp.Or(text(s, "ID"), text(s, "Name"))
	in.prefixFields(s, in.prefixed, "ID", "Name")
	in.storeService(s, id)
	if sidecar != nil {
		in.prefixFields(sidecar, in.prefixed, "Name")
		in.storeService(sidecar, id+"-sidecar-proxy")
		if len(checksOf(sidecar)) == 0 { // the real agent adds two, of which the first is a TCP check
			in.storeCheck(object{"Interval": "10s"}, "service:"+id+"-sidecar-proxy:1")
		}
	}
	return nil
}

// storeService keeps back what the real agent would refuse or drop.
func (c *call) storeService(s object, id string) {
	kept := take(s, "SocketPath")
	if c.since("1.16") {
		maps.Copy(kept, take(s, "Locality"))
	}
	if c.since("1.22") {
		maps.Copy(kept, take(s, "Ports"))
	}
	for _, port := range children(kept, "Ports") {
		if get(port, "Default") == true {
			set(s, "Port", get(port, "Port"))
		}
	}
	if text(kept, "SocketPath") != "" && text(s, "Kind") != "" { // the real agent wants a port of every proxy
		kept["Port"] = 0
		set(s, "Port", 1)
	}
	if proxy := child(s, "Proxy"); proxy != nil {
		kept["Proxy"] = clone(proxy)
		take(proxy, "Upstreams", "Mode", "TransparentProxy", "AccessLogs", "EnvoyExtensions", "LocalServiceSocketPath")
		if c.isEnterprise() {
			take(proxy, "LocalServicePorts")
		}
		c.prefixFields(proxy, c.prefixed, "DestinationServiceName", "DestinationServiceID")
	}
	maps.DeleteFunc(kept, func(name string, value any) bool { return isEmpty(value) && name != "Port" })
	if len(kept) > 0 {
		reference, meta := fmt.Sprintf("%x", sha256.Sum256(encode(kept))), object{}
		maps.Copy(meta, child(s, "Meta"))
		meta[fieldsKey] = reference
		set(s, "Meta", meta)
		c.mu.Lock()
		c.fields[reference] = kept
		c.mu.Unlock()
	}

	checks := checksOf(s)
	for i, check := range checks {
		madeUp := "service:" + id
		if len(checks) > 1 {
			madeUp += fmt.Sprint(":", i+1)
		}
		c.storeCheck(check, cmp.Or(text(check, "CheckID"), madeUp))
		c.prefixFields(check, c.prefixedCheck, "CheckID")
	}
}

func checksOf(s object) []object {
	checks := children(s, "Checks")
	if check := child(s, "Check"); !isEmpty(check) {
		checks = append([]object{check}, checks...)
	}
	return checks
}

// storeCheck makes a check of a newer type into one that the real agent takes, and never runs.
func (c *call) storeCheck(check object, id string) {
	kept := object{}
	for _, name := range []string{"Interval", "Timeout"} {
		if duration, _ := time.ParseDuration(text(check, name)); duration != 0 {
			kept[name] = duration.String()
		}
	}
	newer := take(check, "H2PING", "UDP", "H2PingUseTLS", "TLSServerName", "DisableRedirects", "FailuresBeforeWarning")
	if c.since("1.16") {
		take(check, "TCPUseTLS")
	}
	for field, name := range map[string]string{"H2PING": "h2ping", "UDP": "udp"} {
		if text(newer, field) != "" {
			kept["Type"] = name
			take(check, "Interval")
			set(check, "TTL", "1000h")
		}
	}
	c.prefixFields(check, c.prefixed, "AliasService")
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checks[c.prefixedCheck(id)] = kept
}

func (c *call) registerCheck(check object) *answer {
	in, refused := c.within(check)
	if fault := faultOfChecks(check); fault != "" {
		return invalid("Invalid check: %s", fault)
	}
	id := cmp.Or(text(check, "ID"), text(check, "Name"))
	in.storeCheck(check, id)
	if id != in.prefixedCheck(id) {
		set(check, "ID", in.prefixedCheck(id))
	}
	in.prefixFields(check, in.prefixed, "ServiceID")
	c.onFailure = func(reason string) *answer {
		if id := text(check, "ServiceID"); id != "" && !strings.Contains(reason, "ACL not found") && c.held("services")[id] == nil {
			return refusal(http.StatusNotFound, "ServiceID %q does not exist", id)
		}
		return nil
	}
	return refused
}

// writeCatalog is for a registration and for a deregistration.
func (c *call) writeCatalog(o object) *answer {
	in, refused := c.within(o)
	if s := child(o, "Service"); s != nil && refused == nil {
		in, refused = in.writeCatalogService(s)
	}
	for _, check := range append(children(o, "Checks"), child(o, "Check"), o) {
		refused = cmp.Or(refused, in.writeCatalogCheck(check))
	}
	return refused
}

func (c *call) writeCatalogService(s object) (*call, *answer) {
	in, refused := c.within(s)
	if !c.exists(in.namespace) {
		return in, refusal(http.StatusInternalServerError, "Namespace %q does not exist", in.namespace)
	}
	in.prefixFields(s, in.prefixed, "ID", "Service")
	in.storeService(s, "")
	return in, refused
}

func (c *call) writeCatalogCheck(check object) *answer {
	in, refused := c.within(check)
	in.prefixFields(check, in.prefixedCheck, "CheckID")
	in.prefixFields(check, in.prefixed, "ServiceID", "ServiceName")
	return refused
}

func (c *call) writeOperation(operation object) *answer {
	if s := child(child(operation, "Service"), "Service"); s != nil {
		take(s, "SocketPath", "Locality") // a transaction drops them
		_, refused := c.writeCatalogService(s)
		return refused
	}
	if check := child(child(operation, "Check"), "Check"); check != nil {
		return c.writeCatalogCheck(check)
	}
	if node := child(child(operation, "Node"), "Node"); node != nil {
		_, refused := c.within(node)
		return refused
	}
	in, refused := c.within(child(operation, "KV"))
	in.prefixFields(child(operation, "KV"), in.prefixed, "Key")
	return refused
}
