# promtool test rules alerts.test.yml
# Each alert fires just past its threshold, not before its time, and not just within it.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{instance="a", job="heyday"}', values: 0x9 }
    alert_rule_test:
      - { alertname: HeydayDown, eval_time: 1m }
      - alertname: HeydayDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, job: heyday }
            exp_annotations: { summary: "A process cannot be scraped", runbook: "docs/runbook.md#heydaydown" }
  - interval: 1m
    input_series:
      - { series: 'up{instance="a", job="heyday"}', values: 1x9 }
    alert_rule_test:
      - { alertname: HeydayDown, eval_time: 3m }

  - interval: 1m
    input_series:
      - { series: 'heyday_freshness_seconds_bucket{instance="a", le="30.0"}', values: 0x400 }
      - { series: 'heyday_freshness_seconds_bucket{instance="a", le="90.0"}', values: 0x400 }
      - { series: 'heyday_freshness_seconds_bucket{instance="a", le="180.0"}', values: 0+60x400 }
      - { series: 'heyday_freshness_seconds_bucket{instance="a", le="+Inf"}', values: 0+60x400 }
    alert_rule_test:
      - { alertname: HeydayFreshness, eval_time: 4m }
      - alertname: HeydayFreshness
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "Events take over 90 s to show, at the 95th percentile", runbook: "docs/runbook.md#heydayfreshness" }
  - interval: 1m
    input_series:
      - { series: 'heyday_freshness_seconds_bucket{instance="a", le="30.0"}', values: 0x400 }
      - { series: 'heyday_freshness_seconds_bucket{instance="a", le="90.0"}', values: 0+60x400 }
      - { series: 'heyday_freshness_seconds_bucket{instance="a", le="180.0"}', values: 0+60x400 }
      - { series: 'heyday_freshness_seconds_bucket{instance="a", le="+Inf"}', values: 0+60x400 }
    alert_rule_test:
      - { alertname: HeydayFreshness, eval_time: 7m }

  - interval: 1m
    input_series:
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="30.0"}', values: 0x400 }
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="90.0"}', values: 0x400 }
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="180.0"}', values: 0+60x400 }
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="+Inf"}', values: 0+60x400 }
    alert_rule_test:
      - { alertname: HeydayFreshness, eval_time: 4m }
      - alertname: HeydayFreshness
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "Events take over 90 s to show, at the 95th percentile", runbook: "docs/runbook.md#heydayfreshness" }
  - interval: 1m
    input_series:
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="30.0"}', values: 0x400 }
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="90.0"}', values: 0+60x400 }
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="180.0"}', values: 0+60x400 }
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="+Inf"}', values: 0+60x400 }
    alert_rule_test:
      - { alertname: HeydayFreshness, eval_time: 7m }

  - interval: 1m
    input_series:
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="30.0"}', values: 0x400 }
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="90.0"}', values: 0x400 }
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="180.0"}', values: 0x400 }
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="+Inf"}', values: 0+60x400 }
    alert_rule_test:
      - alertname: HeydayStaleList
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "A list is more than 3 minutes old", runbook: "docs/runbook.md#heydaystalelist" }
  - interval: 1m
    input_series:
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="30.0"}', values: 0x400 }
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="90.0"}', values: 0x400 }
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="180.0"}', values: 0+60x400 }
      - { series: 'heyday_answer_age_seconds_bucket{instance="a", le="+Inf"}', values: 0+60x400 }
    alert_rule_test:
      - { alertname: HeydayStaleList, eval_time: 2m }

  - interval: 1m
    input_series:
      - { series: 'heyday_publish_lag_seconds{instance="a"}', values: 181x9 }
    alert_rule_test:
      - alertname: HeydayStaleList
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "A list is more than 3 minutes old", runbook: "docs/runbook.md#heydaystalelist" }
  - interval: 1m
    input_series:
      - { series: 'heyday_publish_lag_seconds{instance="a"}', values: 179x9 }
    alert_rule_test:
      - { alertname: HeydayStaleList, eval_time: 1m }

  - interval: 1m
    input_series:
      - { series: 'heyday_counting_lag_seconds{instance="a"}', values: 181x9 }
    alert_rule_test:
      - alertname: HeydayStaleList
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "A list is more than 3 minutes old", runbook: "docs/runbook.md#heydaystalelist" }
  - interval: 1m
    input_series:
      - { series: 'heyday_counting_lag_seconds{instance="a"}', values: 179x9 }
    alert_rule_test:
      - { alertname: HeydayStaleList, eval_time: 1m }

  - interval: 1m
    input_series:
      - { series: 'heyday_request_seconds_bucket{instance="a", route="trending", le="0.1"}', values: 0x400 }
      - { series: 'heyday_request_seconds_bucket{instance="a", route="trending", le="0.25"}', values: 0x400 }
      - { series: 'heyday_request_seconds_bucket{instance="a", route="trending", le="0.5"}', values: 0+60x400 }
      - { series: 'heyday_request_seconds_bucket{instance="a", route="trending", le="+Inf"}', values: 0+60x400 }
    alert_rule_test:
      - { alertname: HeydaySlowReads, eval_time: 2m }
      - alertname: HeydaySlowReads
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "Reads take over 250 ms, at the 99th percentile", runbook: "docs/runbook.md#heydayslowreads" }
  - interval: 1m
    input_series:
      - { series: 'heyday_request_seconds_bucket{instance="a", route="trending", le="0.1"}', values: 0x400 }
      - { series: 'heyday_request_seconds_bucket{instance="a", route="trending", le="0.25"}', values: 0+60x400 }
      - { series: 'heyday_request_seconds_bucket{instance="a", route="trending", le="0.5"}', values: 0+60x400 }
      - { series: 'heyday_request_seconds_bucket{instance="a", route="trending", le="+Inf"}', values: 0+60x400 }
    alert_rule_test:
      - { alertname: HeydaySlowReads, eval_time: 5m }

  - interval: 1m
    input_series:
      - { series: 'heyday_requests_total{route="trending", status="200"}', values: 0+10000x400 }
      - { series: 'heyday_requests_total{route="trending", status="503"}', values: 0+15x400 }
    alert_rule_test:
      - { alertname: HeydayErrorBudgetFast, eval_time: 1m }
      - alertname: HeydayErrorBudgetFast
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Errors will use up a month's 99.99% budget within about two days", runbook: "docs/runbook.md#heydayerrorbudgetfast" }
  - interval: 1m
    input_series:
      - { series: 'heyday_requests_total{route="trending", status="200"}', values: 0+10000x400 }
      - { series: 'heyday_requests_total{route="trending", status="503"}', values: 0+14x400 }
    alert_rule_test:
      - { alertname: HeydayErrorBudgetFast, eval_time: 65m }

  - interval: 1m
    input_series:
      - { series: 'heyday_requests_total{route="trending", status="200"}', values: 0+10000x400 }
      - { series: 'heyday_requests_total{route="trending", status="503"}', values: 0+7x400 }
    alert_rule_test:
      - { alertname: HeydayErrorBudgetSlow, eval_time: 14m }
      - alertname: HeydayErrorBudgetSlow
        eval_time: 380m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Errors will use up a month's 99.99% budget within five days", runbook: "docs/runbook.md#heydayerrorbudgetslow" }
  - interval: 1m
    input_series:
      - { series: 'heyday_requests_total{route="trending", status="200"}', values: 0+10000x400 }
      - { series: 'heyday_requests_total{route="trending", status="503"}', values: 0+5x400 }
    alert_rule_test:
      - { alertname: HeydayErrorBudgetSlow, eval_time: 380m }

  - interval: 1m
    input_series:
      - { series: 'heyday_writable{instance="a"}', values: 1x9 }
      - { series: 'heyday_kafka_lag{instance="a", stream="events", partition="0"}', values: 50001x9 }
      - { series: 'heyday_kafka_lag{instance="a", stream="events", partition="1"}', values: 50001x9 }
    alert_rule_test:
      - { alertname: HeydayConsumerLag, eval_time: 2m }
      - alertname: HeydayConsumerLag
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: events }
            exp_annotations: { summary: "Over 100,000 records wait in Kafka for a server, or for the workers together", runbook: "docs/runbook.md#heydayconsumerlag" }
  - interval: 1m
    input_series:
      - { series: 'heyday_writable{instance="a"}', values: 1x9 }
      - { series: 'heyday_kafka_lag{instance="a", stream="events", partition="0"}', values: 50000x9 }
      - { series: 'heyday_kafka_lag{instance="a", stream="events", partition="1"}', values: 50000x9 }
    alert_rule_test:
      - { alertname: HeydayConsumerLag, eval_time: 4m }

  - interval: 1m
    input_series:
      - { series: 'heyday_kafka_lag{instance="a", stream="events"}', values: 50001x9 }
      - { series: 'heyday_kafka_lag{instance="b", stream="events"}', values: 50001x9 }
    alert_rule_test:
      - { alertname: HeydayConsumerLag, eval_time: 2m }
      - alertname: HeydayConsumerLag
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, stream: events }
            exp_annotations: { summary: "Over 100,000 records wait in Kafka for a server, or for the workers together", runbook: "docs/runbook.md#heydayconsumerlag" }
  - interval: 1m
    input_series:
      - { series: 'heyday_kafka_lag{instance="a", stream="events"}', values: 50000x9 }
      - { series: 'heyday_kafka_lag{instance="b", stream="events"}', values: 50000x9 }
    alert_rule_test:
      - { alertname: HeydayConsumerLag, eval_time: 4m }

  - interval: 1m
    input_series:
      - { series: 'heyday_kafka_lag{instance="a", stream="events", topic="events.summaries"}', values: 0 0 stale }
      - { series: 'heyday_kafka_lag{instance="b", stream="events", topic="events"}', values: 0x9 }
    alert_rule_test:
      - { alertname: HeydayNoWorkers, eval_time: 1m }
      - alertname: HeydayNoWorkers
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, stream: events, topic: events.summaries }
            exp_annotations: { summary: "A topic that had workers or mergers has none", runbook: "docs/runbook.md#heydaynoworkers" }
  - interval: 1m
    input_series:
      - { series: 'heyday_kafka_lag{instance="a", stream="events"}', values: 0 0 stale }
      - { series: 'heyday_kafka_lag{instance="b", stream="events"}', values: 0x9 }
    alert_rule_test:
      - { alertname: HeydayNoWorkers, eval_time: 5m }

  - interval: 1m
    input_series:
      - { series: 'heyday_audit_broken_bounds_total{instance="a", stream="events"}', values: 0 0 1x9 }
    alert_rule_test:
      - alertname: HeydayBrokenBound
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, stream: events }
            exp_annotations: { summary: "A recount showed that a live bound was wrong", runbook: "docs/runbook.md#heydaybrokenbound" }
  - interval: 1m
    input_series:
      - { series: 'heyday_audit_broken_bounds_total{instance="a", stream="events"}', values: 0x9 }
    alert_rule_test:
      - { alertname: HeydayBrokenBound, eval_time: 5m }

  - interval: 1m
    input_series:
      - { series: 'heyday_audit_broken_bounds_total{instance="a", stream="events"}', values: 1x9 }
    alert_rule_test:
      - alertname: HeydayBrokenBound
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, stream: events }
            exp_annotations: { summary: "A recount showed that a live bound was wrong", runbook: "docs/runbook.md#heydaybrokenbound" }
  - interval: 1m
    input_series:
      - { series: 'heyday_audit_broken_bounds_total{instance="a", stream="events"}', values: 0x9 }
    alert_rule_test:
      - { alertname: HeydayBrokenBound, eval_time: 5m }

  - interval: 1m
    input_series:
      - { series: 'heyday_audit_rank_error_ratio{instance="a", stream="events"}', values: 0.11x9 }
    alert_rule_test:
      - alertname: HeydayRankError
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: events }
            exp_annotations: { summary: "An hour's live top 100 was over 10% from its true ranks", runbook: "docs/runbook.md#heydayrankerror" }
  - interval: 1m
    input_series:
      - { series: 'heyday_audit_rank_error_ratio{instance="a", stream="events"}', values: 0.1x9 }
    alert_rule_test:
      - { alertname: HeydayRankError, eval_time: 1m }

  - interval: 1m
    input_series:
      - { series: 'heyday_bot_events_total{instance="a", stream="events"}', values: 0+4x30 }
      - { series: 'heyday_scored_events_total{instance="a", stream="events"}', values: 0+100x30 }
    alert_rule_test:
      - { alertname: HeydayBotShare, eval_time: 14m }
      - alertname: HeydayBotShare
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, stream: events }
            exp_annotations: { summary: "Under 5% or over 60% of the events with a bot score are filtered", runbook: "docs/runbook.md#heydaybotshare" }
  - interval: 1m
    input_series:
      - { series: 'heyday_bot_events_total{instance="a", stream="events"}', values: 0+6x30 }
      - { series: 'heyday_scored_events_total{instance="a", stream="events"}', values: 0+100x30 }
    alert_rule_test:
      - { alertname: HeydayBotShare, eval_time: 20m }

  - interval: 1m
    input_series:
      - { series: 'heyday_bot_events_total{instance="a", stream="events"}', values: 0+61x30 }
      - { series: 'heyday_scored_events_total{instance="a", stream="events"}', values: 0+100x30 }
    alert_rule_test:
      - { alertname: HeydayBotShare, eval_time: 14m }
      - alertname: HeydayBotShare
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, stream: events }
            exp_annotations: { summary: "Under 5% or over 60% of the events with a bot score are filtered", runbook: "docs/runbook.md#heydaybotshare" }
  - interval: 1m
    input_series:
      - { series: 'heyday_bot_events_total{instance="a", stream="events"}', values: 0+59x30 }
      - { series: 'heyday_scored_events_total{instance="a", stream="events"}', values: 0+100x30 }
    alert_rule_test:
      - { alertname: HeydayBotShare, eval_time: 20m }

  - interval: 1m
    input_series:
      - { series: 'heyday_bot_events_total{instance="a", stream="events"}', values: 0+0x30 }
      - { series: 'heyday_scored_events_total{instance="a", stream="events"}', values: 0+100x30 }
    alert_rule_test:
      - { alertname: HeydayBotShare, eval_time: 14m }
      - alertname: HeydayBotShare
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, stream: events }
            exp_annotations: { summary: "Under 5% or over 60% of the events with a bot score are filtered", runbook: "docs/runbook.md#heydaybotshare" }
  - interval: 1m
    input_series:
      - { series: 'heyday_bot_events_total{instance="a", stream="events"}', values: 0+0x30 }
      - { series: 'heyday_scored_events_total{instance="a", stream="events"}', values: 0+0x30 }
    alert_rule_test:
      - { alertname: HeydayBotShare, eval_time: 20m }

  - interval: 1m
    input_series:
      - { series: 'heyday_snapshot_lag_seconds{instance="a", stream="events"}', values: 31x9 }
    alert_rule_test:
      - { alertname: HeydaySnapshotLag, eval_time: 1m }
      - alertname: HeydaySnapshotLag
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, stream: events }
            exp_annotations: { summary: "Snapshots reach PostgreSQL over 30 s late", runbook: "docs/runbook.md#heydaysnapshotlag" }
  - interval: 1m
    input_series:
      - { series: 'heyday_snapshot_lag_seconds{instance="a", stream="events"}', values: 30x9 }
    alert_rule_test:
      - { alertname: HeydaySnapshotLag, eval_time: 3m }

  - interval: 1m
    input_series:
      - { series: 'heyday_list_fetches_total{source="redis"}', values: 0+1000x20 }
      - { series: 'heyday_list_fetches_total{source="snapshot"}', values: 0+11x20 }
    alert_rule_test:
      - { alertname: HeydayRedisMisses, eval_time: 4m }
      - alertname: HeydayRedisMisses
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Under 99% of the API's lists come from Redis", runbook: "docs/runbook.md#heydayredismisses" }
  - interval: 1m
    input_series:
      - { series: 'heyday_list_fetches_total{source="redis"}', values: 0+1000x20 }
      - { series: 'heyday_list_fetches_total{source="snapshot"}', values: 0+10x20 }
    alert_rule_test:
      - { alertname: HeydayRedisMisses, eval_time: 7m }

  - interval: 1m
    input_series:
      - { series: 'nginx_http_requests_total', values: 0+16000x30 }
      - { series: 'heyday_requests_total{route="events"}', values: 0+6000x30 }
      - { series: 'heyday_requests_total{route="trending"}', values: 0+2100x30 }
    alert_rule_test:
      - { alertname: HeydayFrontCacheMisses, eval_time: 14m }
      - alertname: HeydayFrontCacheMisses
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Under 80% of the reads are answered from the front's cache", runbook: "docs/runbook.md#heydayfrontcachemisses" }
  - interval: 1m
    input_series:
      - { series: 'nginx_http_requests_total', values: 0+16000x30 }
      - { series: 'heyday_requests_total{route="events"}', values: 0+6000x30 }
      - { series: 'heyday_requests_total{route="trending"}', values: 0+1900x30 }
    alert_rule_test:
      - { alertname: HeydayFrontCacheMisses, eval_time: 17m }

  - interval: 1m
    input_series:
      - { series: 'heyday_disk_free_bytes{instance="a"}', values: 9x9 }
      - { series: 'heyday_disk_size_bytes{instance="a"}', values: 100x9 }
    alert_rule_test:
      - { alertname: HeydayDiskNearlyFull, eval_time: 4m }
      - alertname: HeydayDiskNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "The data folder's disk is over 90% full", runbook: "docs/runbook.md#heydaydisknearlyfull" }
  - interval: 1m
    input_series:
      - { series: 'heyday_disk_free_bytes{instance="a"}', values: 10x9 }
      - { series: 'heyday_disk_size_bytes{instance="a"}', values: 100x9 }
    alert_rule_test:
      - { alertname: HeydayDiskNearlyFull, eval_time: 6m }

  - interval: 1m
    input_series:
      - { series: 'heyday_writable{instance="a"}', values: 0x9 }
    alert_rule_test:
      - { alertname: HeydayNotWritable, eval_time: 0m }
      - alertname: HeydayNotWritable
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "Writes are refused, because the disk is full or failing", runbook: "docs/runbook.md#heydaynotwritable" }
  - interval: 1m
    input_series:
      - { series: 'heyday_writable{instance="a"}', values: 1x9 }
    alert_rule_test:
      - { alertname: HeydayNotWritable, eval_time: 2m }

  - interval: 1m
    input_series:
      - { series: 'heyday_unarchived_bytes{instance="a"}', values: 51x9 }
      - { series: 'heyday_unarchived_limit_bytes{instance="a"}', values: 100x9 }
    alert_rule_test:
      - { alertname: HeydayArchiveBehind, eval_time: 4m }
      - alertname: HeydayArchiveBehind
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "Half of the room for what waits for the archive is taken", runbook: "docs/runbook.md#heydayarchivebehind" }
  - interval: 1m
    input_series:
      - { series: 'heyday_unarchived_bytes{instance="a"}', values: 50x9 }
      - { series: 'heyday_unarchived_limit_bytes{instance="a"}', values: 100x9 }
    alert_rule_test:
      - { alertname: HeydayArchiveBehind, eval_time: 6m }

  - interval: 1m
    input_series:
      - { series: 'heyday_trimmed_early_bytes_total{instance="a", part="history"}', values: 0x4 900x70 }
      - { series: 'heyday_trimmed_early_bytes_total{instance="a", part="log"}', values: 0x75 }
    alert_rule_test:
      - { alertname: HeydayTrimmedEarly, eval_time: 4m }
      - alertname: HeydayTrimmedEarly
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, part: history }
            exp_annotations: { summary: "The log or the history is cut short to fit its size", runbook: "docs/runbook.md#heydaytrimmedearly" }
      - { alertname: HeydayTrimmedEarly, eval_time: 70m }

  - interval: 1m
    input_series:
      - { series: 'heyday_task_restarts_total{instance="a"}', values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: HeydayTaskRestarts, eval_time: 4m }
      - alertname: HeydayTaskRestarts
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "A background task has failed and was started again", runbook: "docs/runbook.md#heydaytaskrestarts" }

  - interval: 1m
    input_series:
      - { series: 'heyday_feed_connected{instance="a", stream="bluesky"}', values: 1 0x12 }
    alert_rule_test:
      - { alertname: HeydayFeedDown, eval_time: 9m }
      - alertname: HeydayFeedDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: bluesky }
            exp_annotations: { summary: "A live feed cannot be read", runbook: "docs/runbook.md#heydayfeeddown" }
