# Example Prometheus alert rules, for a scrape job named imago. docs/monitoring.md lists the metrics.
# The thresholds for disk, latency and lag are starting points: set them for your own traffic.
groups:
  - name: imago
    rules:
      - alert: ImagoDown
        expr: up{job="imago"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: ImagoNotReady
        expr: imago_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its console says why."

      - alert: ImagoRefusesPublishes
        expr: imago_storage_ok == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full or failing. STATS names the cause."

      - alert: ImagoDiskFilling
        expr: predict_linear(imago_disk_free_bytes[1h], 4 * 3600) < 0 or imago_disk_free_bytes < 2^30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full, or will be in 4 hours. Shorten retention or add room."

      # Not increase(): damage that a recovery meets is counted before the first scrape.
      - alert: ImagoDamage
        expr: imago_damage_total > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has met damaged data since it started. Read its log, and check its disk."

      - alert: ImagoSlowPublishes
        expr: histogram_quantile(0.99, rate(imago_publish_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Publishes to {{ $labels.instance }} take over 500 ms. Look at its fsyncs and its replicas."

      - alert: ImagoSlowDisk
        expr: histogram_quantile(0.99, rate(imago_fsync_seconds_bucket[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Fsyncs on {{ $labels.instance }} take over 200 ms."

      - alert: ImagoDedupeCutShort
        expr: increase(imago_dedupe_cut_short_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} forgets ids before dedupe_window ends, so a late repeat may be stored."

      - alert: ImagoGroupBehind
        expr: max by (topic, group) (imago_group_lag_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} is over 15 minutes behind on {{ $labels.topic }}."

      - alert: ImagoGroupLostMessages
        expr: delta(imago_group_expired_messages{group!="(other)"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Retention removed messages of {{ $labels.topic }} that {{ $labels.group }} had not handled."

      - alert: ImagoDeadLetters
        expr: delta(imago_group_dead_letters{group!="(other)"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has given up on messages of {{ $labels.topic }}. The console shows them."

      - alert: ImagoShardDown
        expr: max by (shard) (imago_shard_serving) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} cannot commit. imago cluster status says why."

      - alert: ImagoReplicaOutOfSync
        expr: min by (shard) (imago_shard_brokers - imago_shard_in_sync_brokers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A broker of shard {{ $labels.shard }} is down or catching up."

      - alert: ImagoReplicaBehind
        expr: imago_replica_lag_messages > 1e6
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Replica {{ $labels.replica }} of shard {{ $labels.shard }} is over a million messages behind."
