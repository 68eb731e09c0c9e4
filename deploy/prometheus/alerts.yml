# For processes that are scraped as the job `heyday`. docs/runbook.md has an entry for each.
groups:
  - name: heyday
    rules:
      - alert: HeydayDown
        expr: up{job="heyday"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A process cannot be scraped
          runbook: docs/runbook.md#heydaydown

      - alert: HeydayFreshness
        expr: |
          histogram_quantile(0.95, sum by (instance, le) (rate(heyday_freshness_seconds_bucket[2m]))) > 90
          or histogram_quantile(0.95, sum by (instance, le) (rate(heyday_answer_age_seconds_bucket[2m]))) > 90
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Events take over 90 s to show, at the 95th percentile
          runbook: docs/runbook.md#heydayfreshness

      - alert: HeydayStaleList
        expr: |
          sum by (instance) (increase(heyday_answer_age_seconds_bucket{le="+Inf"}[2m]))
            > sum by (instance) (increase(heyday_answer_age_seconds_bucket{le=~"180(\\.0)?"}[2m]))
          or max by (instance) (heyday_publish_lag_seconds) > 180
          or max by (instance) (heyday_counting_lag_seconds) > 180
        labels: { severity: critical }
        annotations:
          summary: A list is more than 3 minutes old
          runbook: docs/runbook.md#heydaystalelist

      - alert: HeydaySlowReads
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(heyday_request_seconds_bucket{route=~"trending|trends|items|history|exact"}[2m]))) > 0.25
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: Reads take over 250 ms, at the 99th percentile
          runbook: docs/runbook.md#heydayslowreads

      - alert: HeydayErrorBudgetFast
        expr: |
          sum(rate(heyday_requests_total{status=~"5..", route!="other"}[1h])) / sum(rate(heyday_requests_total{route!="other"}[1h])) > 14.4 * 0.0001
          and sum(rate(heyday_requests_total{status=~"5..", route!="other"}[5m])) / sum(rate(heyday_requests_total{route!="other"}[5m])) > 14.4 * 0.0001
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Errors will use up a month's 99.99% budget within about two days
          runbook: docs/runbook.md#heydayerrorbudgetfast

      - alert: HeydayErrorBudgetSlow
        expr: |
          sum(rate(heyday_requests_total{status=~"5..", route!="other"}[6h])) / sum(rate(heyday_requests_total{route!="other"}[6h])) > 6 * 0.0001
          and sum(rate(heyday_requests_total{status=~"5..", route!="other"}[30m])) / sum(rate(heyday_requests_total{route!="other"}[30m])) > 6 * 0.0001
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Errors will use up a month's 99.99% budget within five days
          runbook: docs/runbook.md#heydayerrorbudgetslow

      - alert: HeydayConsumerLag
        expr: |
          sum by (instance, stream) (heyday_kafka_lag and on (instance) heyday_writable) > 100000
          or sum by (stream) (heyday_kafka_lag unless on (instance) heyday_writable) > 100000
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: Over 100,000 records wait in Kafka for a server, or for the workers together
          runbook: docs/runbook.md#heydayconsumerlag

      - alert: HeydayNoWorkers
        expr: |
          count by (stream, topic) (last_over_time(heyday_kafka_lag[6h]) unless on (instance) last_over_time(heyday_writable[6h]))
          unless count by (stream, topic) (heyday_kafka_lag unless on (instance) heyday_writable)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A topic that had workers or mergers has none
          runbook: docs/runbook.md#heydaynoworkers

      - alert: HeydayFeedDown
        expr: heyday_feed_connected == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A live feed cannot be read
          runbook: docs/runbook.md#heydayfeeddown

      - alert: HeydayBrokenBound
        expr: |
          increase(heyday_audit_broken_bounds_total[1d]) > 0
          or (heyday_audit_broken_bounds_total > 0 unless heyday_audit_broken_bounds_total offset 1d)
        labels: { severity: critical }
        annotations:
          summary: A recount showed that a live bound was wrong
          runbook: docs/runbook.md#heydaybrokenbound

      - alert: HeydayRankError
        expr: heyday_audit_rank_error_ratio > 0.1
        labels: { severity: warning }
        annotations:
          summary: An hour's live top 100 was over 10% from its true ranks
          runbook: docs/runbook.md#heydayrankerror

      - alert: HeydayBotShare
        expr: |
          (sum by (stream) (rate(heyday_bot_events_total[15m])) / sum by (stream) (rate(heyday_scored_events_total[15m])) < 0.05
            or sum by (stream) (rate(heyday_bot_events_total[15m])) / sum by (stream) (rate(heyday_scored_events_total[15m])) > 0.6)
          and sum by (stream) (increase(heyday_scored_events_total[15m])) > 100
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Under 5% or over 60% of the events with a bot score are filtered
          runbook: docs/runbook.md#heydaybotshare

      - alert: HeydaySnapshotLag
        expr: min by (stream) (heyday_snapshot_lag_seconds) > 30
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Snapshots reach PostgreSQL over 30 s late
          runbook: docs/runbook.md#heydaysnapshotlag

      - alert: HeydayRedisMisses
        expr: sum(rate(heyday_list_fetches_total{source="snapshot"}[5m])) / sum(rate(heyday_list_fetches_total{source=~"redis|snapshot"}[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Under 99% of the API's lists come from Redis
          runbook: docs/runbook.md#heydayredismisses

      - alert: HeydayFrontCacheMisses
        expr: |
          sum(rate(heyday_requests_total{route=~"trending|trends|items|history|exact"}[5m]))
            / (sum(rate(nginx_http_requests_total[5m])) - sum(rate(heyday_requests_total{route=~"events|posts|experiments|interests|origin|live|admin|dashboard"}[5m]) or vector(0))) > 0.2
          and sum(rate(nginx_http_requests_total[5m])) > 50
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Under 80% of the reads are answered from the front's cache
          runbook: docs/runbook.md#heydayfrontcachemisses

      - alert: HeydayDiskNearlyFull
        expr: heyday_disk_free_bytes / heyday_disk_size_bytes < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The data folder's disk is over 90% full
          runbook: docs/runbook.md#heydaydisknearlyfull

      - alert: HeydayTrimmedEarly
        expr: increase(heyday_trimmed_early_bytes_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: The log or the history is cut short to fit its size
          runbook: docs/runbook.md#heydaytrimmedearly

      - alert: HeydayTaskRestarts
        expr: increase(heyday_task_restarts_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A background task has failed and was started again
          runbook: docs/runbook.md#heydaytaskrestarts

      - alert: HeydayNotWritable
        expr: heyday_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Writes are refused, because the disk is full or failing
          runbook: docs/runbook.md#heydaynotwritable

      - alert: HeydayArchiveBehind
        expr: heyday_unarchived_bytes / heyday_unarchived_limit_bytes > 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Half of the room for what waits for the archive is taken
          runbook: docs/runbook.md#heydayarchivebehind
