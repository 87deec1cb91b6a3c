policy_paths = ["policy.d"]

source "file" "apps" { paths = ["services"] }
