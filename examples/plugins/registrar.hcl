# The three plugins in force, once built as docs/plugins.md says:
#   registrar check --config registrar.hcl services.hcl

plugin "owners" {
  path       = "owners/target/wasm32-unknown-unknown/release/owners.wasm"
  may_change = ["tags"]
  params = {
    owners   = { "shop-" = "retail", "shop-pay-" = "payments" }
    required = true
  }
}

plugin "traefik" {
  path       = "traefik/traefik.wasm"
  may_change = ["tags"]
  params     = { domain = "example.com", entrypoint = "https" }
}

plugin "zone" {
  path       = "zone/zone.wasm"
  may_change = ["tags"]
  params     = { zones = { "10.0.0.0/8" = "eu", "10.1.0.0/16" = "eu-1a" } }
}
