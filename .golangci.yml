version: "2"

run:
  tests: true

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        fronts-see-no-database:
          files: ["**/wire/*.go", "**/wire/postgres/*.go", "**/wire/mysql/*.go", "!$test"]
          deny:
            - pkg: github.com/selectgate/selectgate/internal/config/dsn
              desc: a front never sees a database's address or credential
        classifiers-do-no-io:
          files: ["**/classify/*.go", "**/classify/postgres/*.go", "**/classify/mysql/*.go", "!$test"]
          deny:
            - pkg: net$
              desc: a verdict depends only on its inputs
            - pkg: os$
              desc: a verdict depends only on its inputs
            - pkg: github.com/selectgate/selectgate/internal/gate
              desc: the gate imports the classifiers, not the reverse
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    gocritic:
      disabled-checks: [ifElseChain]
    misspell:
      ignore-rules: [adres] # Dutch, among the names that a scan knows
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # In a test, a failure to clean up says nothing about the code under test.
      - path: _test\.go
        linters: [errcheck]
        text: Close

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
