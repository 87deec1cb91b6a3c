// Command claimer is a plugin that claims a service's port for the listener that it came by.
package main

import (
	"fmt"

	"github.com/policy-registrar/registrar/wasm/guest"
)

func init() {
	guest.OnValidate(func(in guest.Input) (v guest.Validation, _ error) {
		holder := in.Source.Name
		if in.Caller != nil {
			holder = in.Caller.Listener
		}
		if in.Previous != nil && in.Previous.Name != in.Service.Name {
			v.Deny = []string{"it was " + in.Previous.Name}
		}
		v.Claims = []guest.Claim{{Key: fmt.Sprint("port ", in.Service.Port), Holder: holder}}
		return v, nil
	})
}

func main() {}
