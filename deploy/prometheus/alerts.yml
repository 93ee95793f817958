# Alert rules for wheelfarm's /metrics. docs/how-to/monitoring.md shows how to load them.
groups:
  - name: wheelfarm
    rules:
      - alert: WheelfarmUnreachable
        expr: up{job="wheelfarm"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The web process or its database is down.

      - alert: WheelfarmNoMaster
        expr: wheelfarm_master_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No master is running, so nothing is being built.

      - alert: WheelfarmPaused
        expr: wheelfarm_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The farm is paused. `wheelfarm status` says why.

      - alert: WheelfarmNoSlaves
        expr: sum without (state) (wheelfarm_slaves{state=~"idle|building"}) == 0 and wheelfarm_master_up == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No slave takes jobs.

      - alert: WheelfarmSlaveSetAside
        expr: wheelfarm_slaves{state="set-aside"} > 0
        labels: {severity: warning}
        annotations:
          summary: A slave is set aside. `wheelfarm status` names it.

      - alert: WheelfarmJobsStranded
        expr: wheelfarm_stranded_jobs > 0 and ignoring (target) wheelfarm_master_up == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No slave can take some queued jobs for {{ $labels.target }}.

      # One long build is no stall, so busy slaves get the whole of the build timeout.
      - alert: WheelfarmQueueStalled
        expr: |
          sum without (target, state) (wheelfarm_jobs{state="queued"}) > 0
          and time() - wheelfarm_build_timestamp_seconds > 1800
          and (
            sum without (target, state) (wheelfarm_jobs{state="building"}) == 0
            or time() - wheelfarm_build_timestamp_seconds > wheelfarm_build_timeout_seconds
          )
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: Jobs are queued, and no build is ending.

      - alert: WheelfarmPollStale
        expr: |
          time() - wheelfarm_poll_timestamp_seconds > clamp_min(10 * wheelfarm_poll_interval_seconds, 600)
          or wheelfarm_poll_failed == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Polls of upstream fail or do not end, so new releases are missed.

      - alert: WheelfarmDiskLow
        expr: wheelfarm_disk_free_bytes < 5 * 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The farm's home has under 5 GiB free. `wheelfarm prune` frees some.

      - alert: WheelfarmSlaveDiskLow
        expr: wheelfarm_slave_disk_free_bytes < 2 * 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Slave {{ $labels.slave }} has under 2 GiB free.

      # Old releases keep their flaws, so only a rise is news.
      - alert: WheelfarmNewAdvisories
        expr: wheelfarm_advisories > min_over_time(wheelfarm_advisories[1d])
        labels: {severity: warning}
        annotations:
          summary: More advisories apply than yesterday. `wheelfarm audit` says what to do.

      - record: wheelfarm:failure_share
        expr: |
          sum without (outcome) (wheelfarm_builds_last_hour{outcome="failed"})
          / (sum without (outcome) (wheelfarm_builds_last_hour) >= 10)

      # Farms differ in how much fails, so the hour is compared with the farm's own week.
      - alert: WheelfarmFailuresJumped
        expr: wheelfarm:failure_share > avg_over_time(wheelfarm:failure_share[7d] offset 1h) + 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Far more builds fail than usual. The farm's page groups them by cause.
