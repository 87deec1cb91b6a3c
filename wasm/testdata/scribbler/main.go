// Command scribbler tags a service with the parameter "tag", and then overwrites that.
package main

import "github.com/policy-registrar/registrar/wasm/guest"

func init() {
	guest.OnMutate(func(in guest.Input) (guest.Mutation, error) {
		tag := in.Params.String("tag")
		in.Params["tag"] = in.Service.Name
		return guest.Mutation{AddTags: []string{tag}}, nil
	})
}

func main() {}
