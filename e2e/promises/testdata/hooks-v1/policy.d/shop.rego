package registrar.shop

defaults := {"tag": "none"}

add_tags contains input.params.tag

add_tags contains data.org.tag
