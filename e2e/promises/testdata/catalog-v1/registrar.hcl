owner = "externals"

source "file" "external" {
  paths    = ["external"]
  provider = "catalog"
}

catalog {
  node   = "saas"
  checks = "registrar"
}
