# One policy for each node. NODE is its name, which the last two rules need in lower case.
service_prefix "" { policy = "write" }
agent "NODE"      { policy = "read" }
node_prefix ""    { policy = "read" }

key "registrar/v1/locks/publisher"       { policy = "read" }
key_prefix "registrar/v1/published/"     { policy = "list" }
key_prefix "registrar/v1/releases/"      { policy = "read" }
key_prefix "registrar/v1/refusals/"      { policy = "list" }
key_prefix "registrar/v1/claims/"        { policy = "write" }
key_prefix "registrar/v1/reports/NODE/"  { policy = "write" }
key_prefix "registrar/v1/refusals/NODE/" { policy = "write" }
