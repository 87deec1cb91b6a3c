# Beside the member's policy, on a node with coordinator = true.
session "NODE" { policy = "write" }

key "registrar/v1/locks/coordinator" { policy = "write" }
key_prefix "registrar/v1/refusals/"  { policy = "write" }
