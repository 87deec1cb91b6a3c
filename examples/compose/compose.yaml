# Build the program first, from the repository's root: make build
services:
  registrar:
    image: busybox
    network_mode: host # to reach the agent on 127.0.0.1:8500, and to share the host's name
    restart: unless-stopped
    command: [/registrar, run, --config, /etc/registrar.hcl]
    volumes:
      - ../../bin/registrar:/registrar:ro
      - ./registrar.hcl:/etc/registrar.hcl:ro
      - /var/run/docker.sock:/var/run/docker.sock

  web:
    image: nginx
    ports: ["80"]
    labels:
      SERVICE_NAME: web
      SERVICE_TAGS: public
      SERVICE_CHECK_HTTP: /
