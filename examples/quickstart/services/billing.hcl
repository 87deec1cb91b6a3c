# The naming policy denies this one.
service {
  name = "Billing_API"
  port = 9000

  meta {
    team = "finance"
  }
}
