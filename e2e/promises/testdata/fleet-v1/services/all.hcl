services = [{ name = "web", port = 80 }, { name = "portless" }, { name = "legacy" }]
