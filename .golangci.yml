version: "2"
linters:
  default: standard
  enable: [depguard, errorlint, misspell, unconvert]
  settings:
    # Imports point one way, and the small packages link no CEL, gRPC or Redis.
    depguard:
      rules:
        quota:
          list-mode: strict
          files: ["**/quota/*.go", "**/seats/*.go", "!$test"]
          allow: [$gostd]
        stores:
          list-mode: lax
          files: ["**/store/**/*.go", "**/store/*.go", "**/rate/*.go", "!$test"]
          deny:
            - {pkg: "github.com/weir/weir$", desc: the engine stands on the stores}
            - {pkg: github.com/weir/weir/policy, desc: it links CEL}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
