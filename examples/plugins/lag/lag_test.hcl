case "a replica that keeps up has the full weight" {
  service = { name = "search-replica", port = 9200 }
  probes  = { lag = { json = { lag_seconds = 0.42 } } }
  verdict = "allow"
  result  = { weights = { passing = 100, warning = 1 } }
}

case "one that is behind has less" {
  service = { name = "search-replica", port = 9200 }
  probes  = { lag = { json = { lag_seconds = 30 } } }
  verdict = "allow"
  result  = { weights = { passing = 5 } }
}

case "one that does not say has the least" {
  service = { name = "search-replica", port = 9200, weights = { passing = 50, warning = 1 } }
  probes  = { lag = { json = { lag_seconds = null } } }
  verdict = "allow"
  result  = { weights = { passing = 1 } }
}

case "so has one that does not answer" {
  service = { name = "search-replica", port = 9200, weights = { passing = 50, warning = 1 } }
  probes  = { lag = { error = "connection refused" } }
  verdict = "allow"
  result  = { weights = { passing = 1 } }
}
