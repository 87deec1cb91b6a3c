case "the plugin's team tag satisfies the policy" {
  file    = "../services/web.hcl"
  verdict = "allow"
  result  = { address = "203.0.113.7", tags = ["v1", "public", "team-shop"] }
}

case "a name must be safe in DNS" {
  service  = { name = "My_App", tags = ["team-ops"] }
  verdict  = "deny"
  messages = ["my-app"]
}

case "an old agent cannot skip TLS verification" {
  file            = "../services/status.json"
  consul_version  = "0.7.1"
  verdict         = "allow"
  rejected_checks = ["status-https"]
}
