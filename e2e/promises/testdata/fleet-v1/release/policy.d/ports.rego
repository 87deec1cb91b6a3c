package registrar.ports

add_tags contains "released"

deny contains "it has no port" if input.service.port == 0

registrar_claims contains {"key": $"port {input.service.port}", "holder": input.service.name} if input.service.port > 0
