version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    depguard:
      rules:
        protocol:
          files: ["**/protocol/*.go", "!$test"]
          deny:
            - {pkg: github.com/imagomq/imago, desc: protocol imports nothing of imago}
            - {pkg: os$, desc: protocol is pure}
        server:
          files: ["**/protocol/server/**", "!$test"]
          deny:
            - {pkg: github.com/imagomq/imago/engine, desc: the server calls a Handler}
            - {pkg: github.com/imagomq/imago/cluster, desc: the server calls a Handler}
            - {pkg: github.com/imagomq/imago/conf, desc: the server takes plain options}
        engine:
          files: ["**/engine/**", "!$test"]
          deny:
            - {pkg: github.com/imagomq/imago/cluster, desc: "imports go cluster -> engine -> protocol"}
            - {pkg: github.com/imagomq/imago/clients, desc: the engine knows no client}
            - {pkg: github.com/imagomq/imago/conf, desc: the engine takes plain options}
            - {pkg: github.com/imagomq/imago/protocol/server, desc: the engine knows no transport}
            - {pkg: github.com/panjf2000/gnet, desc: the engine knows no transport}
            - {pkg: github.com/spf13/viper, desc: the engine takes plain options}
            - {pkg: github.com/go-zookeeper/zk, desc: the engine knows no registry}
        client:
          files: ["**/clients/imago/**", "!$test"]
          deny:
            - {pkg: github.com/imagomq/imago/engine, desc: the client imports protocol alone}
            - {pkg: github.com/imagomq/imago/cluster, desc: the client imports protocol alone}
            - {pkg: github.com/imagomq/imago/conf, desc: the client imports protocol alone}
            - {pkg: github.com/imagomq/imago/protocol/server, desc: the client imports protocol alone}
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [revive]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
run:
  allow-serial-runners: true
