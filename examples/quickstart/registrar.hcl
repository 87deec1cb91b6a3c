policy_paths = ["policy.d"]

source "file" "apps" {
  paths = ["services"]
}

# From the embedded library: names must be safe in DNS.
policy "naming" {}

# `make examples` builds this from the Go source in plugin/.
plugin "tidy" {
  path       = "tidy.wasm"
  may_change = ["tags"]
}
