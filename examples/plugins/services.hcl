service {
  name    = "shop-web"
  address = "10.1.2.3"
  port    = 8080
  meta {
    host = "www.example.com"
    path = "/shop"
  }
}

# The tags that it gives itself are replaced.
service {
  name    = "shop-pay-api"
  address = "10.2.0.7"
  port    = 8443
  tags    = ["owner=retail", "zone=eu-1a"]
}

# Denied: no team owns it.
service {
  name    = "stray"
  address = "192.168.0.9"
  port    = 80
}
