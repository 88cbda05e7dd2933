groups:
  - name: ogive-servers
    rules:
      - alert: OgiveDown
        expr: up{job="ogive"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics."
      - alert: OgiveNotRegistered
        expr: ogive_registered == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reaches no name server, so new clients cannot find it."
      - alert: OgiveStoreUnhealthy
        expr: ogive_store_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.instance }} is stalled or refuses sends. Its page /health says why."
      - alert: OgiveStorageFailures
        expr: increase(ogive_storage_failures_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Reads, writes or syncs fail on {{ $labels.instance }}. Its log has the errors."
      - alert: OgiveDamagedRecords
        expr: increase(ogive_bad_records_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has passed over damaged records. Run `ogive store verify`."
      - alert: OgiveDiskFilling
        expr: ogive_disk_used_bytes / ogive_disk_capacity_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The disk of {{ $labels.instance }} is {{ $value | humanizePercentage }} full. By default, messages are
            removed before they expire from 85% on, and sends are refused from 90% on.
      - alert: OgiveBusy
        expr: rate(ogive_busy_refusals_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests as busy."
      - alert: OgiveSlowSends
        expr: histogram_quantile(0.99, rate(ogive_send_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One send in a hundred takes {{ $value | humanizeDuration }} or more on {{ $labels.instance }}."
      - alert: OgiveClosesAtLimit
        expr: increase(ogive_limit_closes_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The broker at {{ $labels.instance }} closes connections at {{ $labels.limit }}."
      - alert: OgiveNameServerClosesAtLimit
        expr: increase(ogive_namesrv_limit_closes_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The name server at {{ $labels.instance }} closes connections at {{ $labels.limit }}."
      - alert: OgiveClockJumped
        expr: increase(ogive_clock_jumps_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} has jumped, so delayed messages may come early."

  - name: ogive-replica-sets
    rules:
      - alert: OgiveNoMaster
        expr: ogive_replica_has_master == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} knows no master of its replica set. `ogive doctor` says what to do."
      - alert: OgiveControllerUnreachable
        expr: ogive_replica_controller_reachable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reaches no leader among the controllers, so a failover may not work."
      - alert: OgiveMasterAlone
        expr: ogive_replica_set_size == 1 and ogive_replica_is_master == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The master {{ $labels.instance }} has no slave in sync, so nobody could replace it."
      - alert: OgiveSlaveBehind
        expr: ogive_replica_slave_lag_bytes > 64 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The slave {{ $labels.slave }} of {{ $labels.instance }} is {{ $value | humanize1024 }}B behind."
      - alert: OgiveFrequentElections
        expr: increase(ogive_replica_role_changes_total[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps changing its role. Look for pauses, and for lost heartbeats."

  - name: ogive-groups
    rules:
      - alert: OgiveGroupBehind
        expr: max by (group) (ogive_group_oldest_waiting_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message has waited {{ $value | humanizeDuration }} for {{ $labels.group }}."
      - alert: OgiveGroupWithoutMembers
        expr: sum by (group) (ogive_group_lag) > 0 and sum by (group) (ogive_group_members) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages wait for {{ $labels.group }}, which has no consumer."
      - alert: OgiveDeadLetters
        expr: sum by (group) (ogive_group_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has {{ $value }} dead letters. See `ogive dead-letters`."
