data_dir     = "data"
policy_paths = ["policy.d", "https://127.0.0.1:0/bundle.tar.gz"]

gateway { address = "127.0.0.1:0" }
limits { hook_timeout = "1m" }

policy "naming" { mode = "warn" }
policy "shop" {
  order      = -1
  may_change = ["tags"]
  params     = { tag = "from-params" }
}
plugin "tag" { path = "tag.wasm" }
