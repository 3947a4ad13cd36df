# Prometheus alert rules. They expect a scrape job named chiplog, for one cluster.
groups:
  - name: chiplog-cluster
    rules:
      - alert: ChiplogPartitionsOffline
        expr: max by (job) (chiplog_cluster_offline_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions have no leader"
          description: They can be neither read nor written. Start the brokers that hold them.
      - alert: ChiplogWritesBlocked
        expr: max by (job) (chiplog_cluster_below_minimum_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions are below min.insync.replicas"
          description: They commit nothing until a replica has caught up.
      - alert: ChiplogNoController
        expr: max by (job) (chiplog_cluster_has_controller) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The cluster has no controller
          description: Nothing fails over until a majority of the voters is up.
      - alert: ChiplogUnderReplicated
        expr: max by (job) (chiplog_cluster_under_replicated_partitions) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions have a replica out of sync"
      - alert: ChiplogBrokerFenced
        expr: max by (job) (chiplog_cluster_brokers{state="fenced"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} brokers have fallen silent"
      - alert: ChiplogGroupFallingBehind
        # The lag moves to another instance with the controller, hence the subquery.
        expr: >-
          max by (job, group) (chiplog_group_lag_records) > 100000
          and deriv((max by (job, group) (chiplog_group_lag_records))[15m:1m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value }} records behind, and losing ground"
      - alert: ChiplogGroupLagIncomplete
        expr: chiplog_group_lag_left_out_groups > 0 or chiplog_group_lag_up == 0
        for: 30m
        labels: { severity: info }
        annotations:
          summary: The lag of some groups is not reported

  - name: chiplog-broker
    rules:
      - alert: ChiplogScrapeFails
        expr: up{job="chiplog"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is down, frozen or still starting"
      - alert: ChiplogLogDirFailed
        expr: chiplog_log_dir_online == 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} has failed"
      - alert: ChiplogDiskFilling
        expr: chiplog_log_dir_free_bytes / (chiplog_log_dir_free_bytes + chiplog_log_dir_used_bytes) < 0.15
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
      - alert: ChiplogSlowCommits
        expr: histogram_quantile(0.99, rate(chiplog_commit_lag_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The p99 of commit lag on {{ $labels.instance }} is {{ $value | humanizeDuration }}"
          description: A commit waits for the slowest in-sync replica, so look at every broker's sync time.
      - alert: ChiplogSlowDisk
        expr: histogram_quantile(0.99, rate(chiplog_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The p99 of sync time on {{ $labels.instance }} is {{ $value | humanizeDuration }}"
      - alert: ChiplogCoreSaturated
        expr: rate(chiplog_cpu_seconds_total[5m]) > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} is {{ $value | humanizePercentage }} busy"
      - alert: ChiplogIsrFlapping
        expr: rate(chiplog_isr_shrinks_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Followers of {{ $labels.instance }} keep falling out of sync"
      - alert: ChiplogBatchesRefused
        expr: rate(chiplog_refused_batches_total[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps refusing batches with {{ $labels.error }}"
