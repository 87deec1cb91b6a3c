package registrar.ports

deny contains $"{input.service.id} has a low port" if input.service.port < 1024
