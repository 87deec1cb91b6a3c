owner                = "shop"
data_dir             = "data"
decision_log         = "-"
pid_file             = "pid"
resync               = "10s"
adopt                = true
enable_script_checks = true
policy_paths         = ["policy.d", "https://bundles.example/a.tar.gz"]

consul {
  address         = "https://127.0.0.1:8501"
  token           = "t"
  token_file      = "token"
  ca_file         = "ca.pem"
  ca_path         = "ca.d"
  cert_file       = "cert.pem"
  key_file        = "key.pem"
  tls_server_name = "localhost"
  tls_skip_verify = false
  namespace       = "n"
  partition       = "p"
  version         = "1.7.3"
  timeout         = "15s"
}

source "file" "apps" {
  paths       = ["services"]
  allow_empty = true
  provider    = "local"
}

source "docker" "containers" {
  provider           = "consul"
  host               = "unix://docker.sock"
  ca_file            = "ca.pem"
  cert_file          = "cert.pem"
  key_file           = "key.pem"
  advertise          = "{{ GetPrivateIP }}"
  internal           = true
  network            = "front"
  ipv6               = true
  ip_from_label      = "ip"
  explicit           = true
  tags               = "a,b"
  deregister         = "on-success"
  hostname           = "n1"
  allow_restart      = true
  allow_host_scripts = true
}

policy "naming" {
  mode       = "warn"
  order      = 1
  timeout    = "1s"
  params     = { max_length = 20 }
  may_change = ["name"]
}

plugin "owners" {
  path   = "owners.wasm"
  sha256 = "ab"
  mode   = "dryrun"
}

exempt {
  hook     = "naming"
  services = ["legacy_*"]
  reason   = "renamed in the spring"
  expires  = "2027-06-01"
}

gateway {
  address           = "unix://gateway.sock"
  provider          = "consul"
  socket_mode       = "0660"
  cert_file         = "cert.pem"
  key_file          = "key.pem"
  client_ca_file    = "ca.pem"
  show_admitted     = true
  allow_writes      = ["/v1/snapshot"]
  nomad_services    = ["nomad"]
  two_step_services = ["vault*"]
  agent_connections = 5000
}

admin {
  address        = "127.0.0.1:8590"
  socket_mode    = "0660"
  token_file     = "token"
  cert_file      = "cert.pem"
  key_file       = "key.pem"
  client_ca_file = "ca.pem"
  hosts          = ["ops.example"]
  pprof          = true
}

watch "url" {
  events     = ["denied", "retained", "held", "conflict", "failing", "health"]
  services   = ["web*"]
  url        = "https://hooks.example/registrar"
  token_file = "token"
  ca_file    = "ca.pem"
  timeout    = "10s"
  retries    = 0
  queue      = 10
}

watch "command" { command = ["logger"] }

local {
  http       = "127.0.0.1:8591"
  dns        = "127.0.0.1:8653"
  token_file = "token"
}

bundles {
  poll            = "1m"
  ca_file         = "ca.pem"
  token_file      = "token"
  public_key_file = "key.pub"
  algorithm       = "RS256"
  scope           = "s"
}

limits {
  file_size     = "16MiB"
  nesting       = 64
  service_size  = "512KiB"
  plugin_size   = "64MiB"
  plugin_memory = 67108864
  hook_timeout  = "1s"
}
