# Services without an agent. docs/external.md walks through this folder.
owner = "externals"

source "file" "external" {
  paths    = ["external"]
  provider = "catalog"
}

catalog {
  node = "saas" # for files that name none
}

policy "addresses" {
  params = {
    allowed_cidrs = ["192.0.2.0/24"]
    allowed_hosts = ["*.example.com"]
  }
}
