package registrar.supervised

add_tags contains $"task={input.source.attributes.task}"
