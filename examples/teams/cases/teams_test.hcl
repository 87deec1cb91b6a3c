case "a team is stamped, whatever the client says" {
  file    = "../pay.json"
  caller  = { token = { roles = ["team-pay"] } }
  verdict = "allow"
  result  = { meta = { team = "pay" } }
}

case "a team cannot register another's name" {
  file     = "../shop.json"
  caller   = { token = { roles = ["team-pay"] } }
  verdict  = "deny"
  messages = ["use one that matches pay-*"]
}

case "a team cannot replace another's ID" {
  service  = { id = "web-1", name = "pay-web" }
  previous = { id = "web-1", name = "shop-web", meta = { team = "shop" } }
  caller   = { token = { roles = ["team-pay"] } }
  verdict  = "deny"
  messages = ["belongs to team shop"]
}

case "a team cannot take another's host" {
  file     = "../pay.json"
  caller   = { token = { roles = ["team-pay"] } }
  others   = [{ name = "shop-web", meta = { team = "shop" }, tags = ["urlprefix-www.example.com/"] }]
  verdict  = "deny"
  messages = ["\"host www.example.com\" is held by \"shop\""]
}
