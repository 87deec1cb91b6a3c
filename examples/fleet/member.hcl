# The same file serves every node, and the commands that publish.
data_dir = "data"

fleet {
  public_key_file = "fleet.pem"
  optional        = true # until the first release
}

source "file" "apps" {
  paths = ["services"]
}
