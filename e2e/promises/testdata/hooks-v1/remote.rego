package registrar.remote

add_tags contains "from-bundle"
