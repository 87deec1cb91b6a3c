# The violations that hooks in ratchet tolerate, by service name.
# "registrar baseline" rewrites this file, and keeps no comments. Delete an entry to stop tolerating it.
baseline {
  version = 1

  service "db" {
    known "rule" {
      message   = "check <check> is slow"
      submitted = true
    }
  }

  service "web" {
    unseen = true
    known "rule" { message = "<id> has the tag \"a\\b\" $${c} %%{d} é" }
  }

  service "other" {
    namespace = "shop"
    known "rule" { message = "<id> has the tag old" }
  }
}
