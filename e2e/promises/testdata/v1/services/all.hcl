service {
  name = "web"
  port = 80
  tags = ["public"]
  meta { team = "shop" }
  checks = [{ ttl = "1h", notes = "mine" }, { ttl = "9h" }]
}

service {
  name                = "override"
  tags                = ["a"]
  enable_tag_override = true
  meta { team = "shop" }
  check { alias_service = "web" }
}

service {
  name  = "meshed"
  port  = 81
  token = "00000000-0000-0000-0000-000000000000"
  meta { team = "shop" }
  connect {
    sidecar_service {
      check { ttl = "1h" }
      proxy {
        upstreams = [{ destination_name = "web", local_bind_port = 9191 }]
      }
    }
  }
}
