source "file" "apps" {
  paths = ["services"]
}

probe "role" {
  services = ["db"]
  command  = ["cat", "role"]
}

policy "tags" {
  params = { from_probe = { role = { master = "primary", slave = "replica" } } }
}
