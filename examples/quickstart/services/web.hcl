service {
  id      = "web-1"
  name    = "web"
  address = "10.0.0.5"
  port    = 8080
  tags    = ["V1", "public"]

  meta {
    team = "shop"
  }

  check {
    ttl = "30s"
  }
}
