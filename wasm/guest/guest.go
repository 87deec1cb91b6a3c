// Package guest is the SDK for registrar plugins in Go.
//
// A plugin is a main package that registers one or both phases from init, since
// main never runs:
//
//	func init() { guest.OnMutate(mutate) }
//	func main() {}
//
//	func mutate(in guest.Input) (guest.Mutation, error) {
//		return guest.Mutation{AddTags: []string{"dc-" + in.Node.Datacenter}}, nil
//	}
//
// Package setup, below this one, decodes and checks the parameters once, ahead of all calls.
//
// Build it with
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o plugin.wasm
//
// The functions are plain Go, so tests call them directly. Instances are reused
// and discarded at will: an answer must depend on the input and the parameters alone.
package guest

import "errors"

// Mutation is the answer of the mutate phase. The zero value changes nothing.
type Mutation struct {
	Set Patch
	// RemoveTags and AddTags are applied after Set, in that order.
	RemoveTags []string
	AddTags    []string
}

// Patch is a JSON merge patch on the service, in the field names of Consul's
// definition files. nil removes a field, and "checks" is keyed by check ID:
//
//	guest.Patch{"address": "203.0.113.7", "checks": guest.Patch{id: guest.Patch{"timeout": "2s"}}}
//
// Values may be nil, string, bool, int, int64, float64, []string, []any, []Patch,
// Patch, Values, map[string]any, map[string]string and map[string][]string.
type Patch map[string]any

// Validation is the answer of the validate phase. The zero value allows the service.
type Validation struct {
	Deny         []string
	Warn         []string
	RejectChecks []Rejection
	Claims       []Claim
}

// Claim asks for a key in a holder's name. The service is denied while another holder has the key.
type Claim struct {
	Key    string
	Holder string
}

// Rejection leaves one check out of its service.
type Rejection struct {
	ID     string
	Reason string
}

var (
	mutator   func(Input) (Mutation, error)
	validator func(Input) (Validation, error)

	// params are the instance's, if the host has sent them ahead of the calls.
	params Values
)

// TakeParams is for package setup, not for plugins. It keeps the parameters for all later calls,
// and returns the answer of registrar_v1_configure.
func TakeParams(data []byte, check func(Values) error) (refusal []byte) {
	var err error
	if params, err = ParseParams(data); err == nil {
		err = check(params)
	}
	if err != nil {
		return encodeError(nil, err)
	}
	return nil
}

// OnMutate sets the function that edits services. An error is reported for that
// service, and neither allows nor removes it.
func OnMutate(f func(Input) (Mutation, error)) { mutator = f }

// OnValidate sets the function that judges services after all edits.
func OnValidate(f func(Input) (Validation, error)) { validator = f }

// answer appends the JSON answer of one phase to out.
func answer[T interface{ encode(*encoder) }](out, input []byte, phase func(Input) (T, error)) []byte {
	if phase == nil {
		if mutator == nil && validator == nil {
			return encodeError(out, errors.New("the plugin registered nothing: call guest.OnMutate or guest.OnValidate from init, not from main"))
		}
		return out
	}
	in, err := ParseInput(input)
	if err != nil {
		return encodeError(out, err)
	}
	if params != nil {
		in.Params = params
	}
	result, err := phase(in)
	if err != nil {
		return encodeError(out, err)
	}
	e := encoder{out: out}
	result.encode(&e)
	if e.err != nil {
		return encodeError(out, e.err)
	}
	return e.out
}
