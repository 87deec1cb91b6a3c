# Every setting: /usr/share/doc/registrar/configuration.md
# Try a change first: registrar plan --config /etc/registrar/registrar.hcl

source "file" "services" {
  paths = ["services.d"]
}

# policy_paths = ["policy.d"]
# policy "naming" {}

# consul {
#   address    = "127.0.0.1:8500"
#   token_file = "token"
# }
