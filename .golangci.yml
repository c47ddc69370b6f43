version: "2"
linters:
  default: standard
  enable: [copyloopvar, misspell, nolintlint, revive, unconvert, unparam, wastedassign]
  settings:
    misspell:
      ignore-rules: [ect] # a request header
  exclusions:
    presets: [std-error-handling]
    rules:
      # A scripted origin's writes fail when a test hangs up on purpose.
      - path: _test\.go
        linters: [errcheck]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
