# Every key of the fleet, and of its limits.
data_dir = "data"

fleet {
  prefix          = "teams/registrar"
  public_key_file = "fleet.pem"
  allow_unsigned  = false
  optional        = true
  coordinator     = true
  service         = "members"
}

limits {
  release_size = "1MiB"
  report_size  = "16KiB"
  claims       = 8
  claim_size   = 64
}

source "file" "apps" { paths = ["services"] }
