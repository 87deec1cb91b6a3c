data_dir     = "data"
policy_paths = ["rule.rego"]

admin { address = "127.0.0.1:0" }
gateway { address = "127.0.0.1:0" }

policy "rule" { mode = "ratchet" }
