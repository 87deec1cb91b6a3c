# The whole library, set up as a team might. compat is on by default.
policy "naming" {}
policy "tags" { params = { lowercase = true, forbidden = ["debug*"], from_meta = { team = "team-" } } }
policy "meta" { params = { required = ["team"], allowed = { env = ["production", "staging"] } } }
policy "addresses" { params = { allowed_cidrs = ["10.0.0.0/8"] } }
policy "checks" { params = { min_interval = "5s", forbid_tls_skip_verify = true } }
