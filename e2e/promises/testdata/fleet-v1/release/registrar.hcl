policy_paths = ["policy.d"]

policy "ports" {}

exempt {
  hook     = "ports"
  services = ["legacy"]
  reason   = "it is older than the rule"
}
