data_dir     = "data"
decision_log = "log"
policy_paths = ["shop.rego"]

source "file" "apps" {
  paths = ["db.hcl"]
}

gateway {
  address = "127.0.0.1:0"
}

probe "role" {
  services = ["db"]
  command  = ["true"]
}
