// Command table tags a service with its entry in the parameter "owners".
package main

import (
	"errors"

	"github.com/policy-registrar/registrar/wasm/guest"
	"github.com/policy-registrar/registrar/wasm/guest/setup"
)

func init() {
	setup.OnConfigure(func(params guest.Values) error {
		if params.Object("owners") == nil {
			return errors.New("params.owners must be an object")
		}
		return nil
	})
	guest.OnMutate(func(in guest.Input) (guest.Mutation, error) {
		return guest.Mutation{AddTags: []string{in.Params.Object("owners").String(in.Service.Name)}}, nil
	})
}

func main() {}
