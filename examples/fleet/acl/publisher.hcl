# For `registrar fleet` and `registrar claims`. NODE is the agent that they talk to.
service_prefix "" { policy = "read" }
node_prefix ""    { policy = "read" }
session "NODE"    { policy = "write" }

key_prefix "registrar/" { policy = "write" }
