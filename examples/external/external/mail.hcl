# It names no node, so it goes to the one in registrar.hcl.
service {
  name    = "mail"
  address = "smtp.example.com"
  port    = 587
}
