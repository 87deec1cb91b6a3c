data_dir     = "data"
policy_paths = ["policy.d"]

gateway { address = "127.0.0.1:0" }

local {
  http = "127.0.0.1:0"
  dns  = "127.0.0.1:0"
}
