# Two teams behind one gateway. docs/teams.md is the guide.
data_dir = "data"

# The agent's own address. Clients get the gateway's.
consul { address = "127.0.0.1:8500" }

gateway {
  address        = "127.0.0.1:8501"
  resolve_tokens = true
}

policy "ownership" {
  params = {
    teams = {
      shop = { names = ["shop-*"], roles = ["team-shop"] }
      pay  = { names = ["pay-*"], roles = ["team-pay"] }
    }
  }
}

policy "routes" {
  params = { exposed_by_default = false }
}
