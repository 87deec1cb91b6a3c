# A definition as an agent would read it, with its node at the top.
node    = "orders-db"
address = "192.0.2.10"

node_meta {
  region = "eu-west-1"
}

service {
  name = "postgres"
  port = 5432

  check {
    id       = "postgres-tcp"
    tcp      = "192.0.2.10:5432"
    interval = "10s"
    timeout  = "2s"
  }
}
