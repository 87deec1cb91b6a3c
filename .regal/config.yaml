# `make lint` holds policies/ and examples/ to Regal's default rules, but for these.
# Single lines ignore non-loop-expression: few services come as far as them, and before the loop all would.
rules:
  idiomatic:
    # In a policy path a folder names data, and every package starts with "registrar". The library has a folder for each policy.
    directory-package-mismatch:
      level: ignore
    # registrar finds the rules by their names, and builds no bundle.
    no-defined-entrypoint:
      level: ignore
    # OPA evaluates a comprehension once, and an object rule again for each key that is looked up.
    prefer-set-or-object-rule:
      ignore:
        files: ["**/routes/traefik_*.rego"]
  performance:
    # The helpers of tests are test context too.
    with-outside-test-context:
      ignore:
        files: ["*_test.rego"]
  style:
    # These functions read constant tables, which every caller would have to pass along.
    external-reference:
      ignore:
        files: ["**/routes/reach.rego", "**/routes/rule.rego", "**/routes/traefik_decoding.rego", "*_test.rego"]
    # A Rego string cannot go on in the next line, and a message in one piece can be searched for.
    line-length:
      max-line-length: 160
    # Regal has an older formatter. `make lint` runs that of the OPA which registrar embeds.
    opa-fmt:
      level: ignore
