policy_paths = ["policy.d"]

# From the embedded library: names must be safe in DNS, and nobody takes another's host.
policy "naming" {}
policy "routes" {}
