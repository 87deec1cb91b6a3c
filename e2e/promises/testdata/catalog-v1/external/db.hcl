node    = "db"
address = "127.0.0.1"
node_meta { region = "eu" }

service {
  name = "postgres"
  port = 1
  check { id = "tcp", tcp = "127.0.0.1:1", interval = "10s" }
}
