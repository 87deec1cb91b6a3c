// Package setup makes a Go plugin take its parameters once for each instance, so that a large
// table does not slow its calls, and lets it refuse them at load:
//
//	func init() { setup.OnConfigure(configure) }
//
// Calls then share [guest.Input.Params], and must not change it.
//
// It is a package of its own because importing it adds the export registrar_v1_configure, which
// an older registrar refuses.
package setup

import "github.com/policy-registrar/registrar/wasm/guest"

var configurer = func(guest.Values) error { return nil }

// OnConfigure sets the function that gets the parameters, once for each instance and before any phase. It
// may keep what it makes of them in package variables. An error refuses them, and the plugin does not load.
func OnConfigure(f func(params guest.Values) error) { configurer = f }
