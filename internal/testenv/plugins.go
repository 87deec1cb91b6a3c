package testenv

import (
	"os"
	"path/filepath"
	"testing"
)

// PluginInput is what a plugin sees of a service of about 1 KB, with parameters for every example.
const PluginInput = `{"service":{"id":"shop-web-1","name":"shop-web","kind":"","address":"10.1.2.3","port":8080,` +
	`"tags":["V1","Public","http","Canary","owner=me","region-EU","tier-frontend","metrics"],` +
	`"meta":{"team":"shop","host":"www.example.com","path":"/shop","version":"1.42.0","commit":"9f2c1e7ab03d","env":"production","runbook":"https://wiki.example.com/shop/web","contact":"Zoë \u003cshop@example.com\u003e"},` +
	`"checks":[{"id":"service:shop-web-1:1","name":"alive","type":"http","http":"https://10.1.2.3:8080/health","tls_skip_verify":true,"interval":"10s","timeout":"2s"},` +
	`{"id":"service:shop-web-1:2","name":"port","type":"tcp","tcp":"10.1.2.3:8080","interval":"30s"}]},` +
	`"source":{"kind":"file","name":"files","origin":"services/web.hcl","attributes":{}},` +
	`"node":{"name":"n1","datacenter":"dc1","meta":{"rack":"r12"}},"consul":{"version":"1.7.3"},` +
	`"params":{"domain":"example.com","owners":{"shop-":"retail"},"zones":{"10.0.0.0/8":"eu","10.1.0.0/16":"eu-1a"}}}`

// Toolchain returns the environment in which a plugin in a language builds.
// No build needs the network: the libraries come from the tool cache.
func Toolchain(t testing.TB, language string) []string {
	t.Helper()
	switch language {
	case "rust":
		path, home := PathWith(t, "cc", "cargo"), t.TempDir()
		WriteFile(t, filepath.Join(home, "config.toml"),
			"[source.crates-io]\nreplace-with = 'fetched'\n[source.fetched]\ndirectory = '"+Tool(t, "crates")+"'\n")
		return []string{path, "CARGO_HOME=" + home, "CARGO_NET_OFFLINE=true"}
	case "assemblyscript":
		return []string{
			PathWith(t, "npm"), "npm_config_cache=" + Tool(t, "npm-cache"), "npm_config_offline=true",
			"npm_config_audit=false", "npm_config_fund=false", "npm_config_update_notifier=false",
		}
	default:
		return []string{"GOPROXY=off", "GOWORK=off", "GOTOOLCHAIN=local"}
	}
}

// ExamplePlugin builds one of examples/plugins outside the tree, and returns the module's path.
func ExamplePlugin(t testing.TB, name string) string {
	t.Helper()
	if name == "traefik" || name == "lag" {
		return GoPlugin(t, "examples/plugins/"+name)
	}
	dir := t.TempDir()
	Must(t, os.CopyFS(dir, os.DirFS(filepath.Join(Root(), "examples", "plugins", name))))
	if name == "owners" {
		Run(t, dir, Toolchain(t, "rust"), "sh", "-c", "cargo build --release --target wasm32-unknown-unknown")
		return filepath.Join(dir, "target", "wasm32-unknown-unknown", "release", name+".wasm")
	}
	Run(t, dir, Toolchain(t, "assemblyscript"), "sh", "-c", "npm install && npm run build")
	return filepath.Join(dir, name+".wasm")
}
