# One broker on its own: imago serve --config standalone.yaml
# But for the topic orders, every value here is the default.

listen: 127.0.0.1:4272
http: 127.0.0.1:4273       # metrics, health and the console; or off
data: data                 # a relative path starts at the working directory
log_level: info            # debug, info, warn or error

sync:
  mode: always             # +OK follows the fsync. Only batch may set the thresholds:
  # messages: 1000
  # bytes: 16MiB
  # interval: 1s

limits:
  max_message: 8MiB
  max_connections: 65536
  max_partitions: 100000   # on this broker, over all topics
  request_timeout: 30s     # for a login, and for a request that is half sent

topics:
  - name: "*"              # any other topic is created on first use; remove this entry to forbid that
    partitions: 1
    segment: 256MiB
    retention: {age: 7d, bytes: 0, then: delete}   # 0: no limit; then: delete or archive
    dedupe_window: 10m
    max_attempts: 16
  - name: orders           # inherits from "*" what it leaves out
    partitions: 4
