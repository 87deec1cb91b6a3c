# Take over what registrator has registered.
adopt = true

source "docker" "docker" {
  explicit = true
}

policy "naming" {
  mode = "warn"
}
