# Once the plugin is built as docs/plugins.md says:
#   registrar test --config registrar.hcl

# Each replica answers with an object such as {"lag_seconds": 0.42}.
probe "lag" {
  services = ["*-replica"]
  http     = "http://{address}:{port}/replication"
  interval = "5s"
}

plugin "lag" {
  path       = "lag.wasm"
  may_change = ["weights"]
  params = {
    probe = "lag"
    field = "lag_seconds"
    steps = [{ below = 1, weight = 100 }, { below = 10, weight = 25 }, { below = 60, weight = 5 }]
  }
}
