policy_paths = ["policy.d"]
