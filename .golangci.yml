version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - wastedassign
  settings:
    revive:
      rules:
        - name: context-as-argument
        - name: error-return
        - name: exported
        - name: package-comments
        - name: receiver-naming
        - name: var-naming
    staticcheck:
      # ST1005 wants errors in lower case, and many of ours start with "Consul".
      checks: [all, -ST1005]

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/policy-registrar/registrar]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
