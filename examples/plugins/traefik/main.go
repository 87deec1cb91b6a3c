// Command traefik writes Traefik's routing tags from two meta keys, "host" and
// "path", so that teams need not know the syntax.
//
// Parameters: "domain", the only domain that hosts may be in; "entrypoint".
package main

import (
	"strings"

	"github.com/policy-registrar/registrar/wasm/guest"
)

func init() {
	guest.OnMutate(route)
	guest.OnValidate(guard)
}

func main() {}

func route(in guest.Input) (guest.Mutation, error) {
	host, path := in.Service.Meta["host"], in.Service.Meta["path"]
	if host == "" {
		return guest.Mutation{}, nil
	}
	router, rule := "traefik.http.routers."+in.Service.Name, "Host(`"+host+"`)"
	if path != "" {
		rule += " && PathPrefix(`" + path + "`)"
	}
	tags := []string{"traefik.enable=true", router + ".rule=" + rule}
	if entrypoint := in.Params.String("entrypoint"); entrypoint != "" {
		tags = append(tags, router+".entrypoints="+entrypoint)
	}
	return guest.Mutation{AddTags: tags}, nil
}

func guard(in guest.Input) (guest.Validation, error) {
	var v guest.Validation
	host, domain := in.Service.Meta["host"], in.Params.String("domain")
	if strings.Contains(host+in.Service.Meta["path"], "`") {
		v.Deny = append(v.Deny, "meta host and path cannot hold a backtick")
	}
	if host != "" && domain != "" && !strings.HasSuffix("."+host, "."+domain) {
		v.Deny = append(v.Deny, "meta host "+host+" must be in "+domain)
	}
	return v, nil
}
