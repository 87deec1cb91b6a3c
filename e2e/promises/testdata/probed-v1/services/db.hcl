service {
  name                = "db"
  port                = 6379
  tags                = ["own"]
  enable_tag_override = true
}
