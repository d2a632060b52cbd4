# Recording rules. They take every Tidings series in this Prometheus to be one installation's.
# docs/slo.md explains each objective.
groups:
  - name: tidings-slo
    rules:
      # The share of events that may be bad. Change a target here.
      - record: tidings:slo_budget:ratio
        labels: { slo: availability, stage: accept, dependency: "database" }
        expr: vector(0.001)
      - record: tidings:slo_budget:ratio
        labels: { slo: durability, stage: persist, dependency: "database" }
        expr: vector(0.000001)
      - record: tidings:slo_budget:ratio
        labels: { slo: ordering, stage: persist, dependency: "database" }
        expr: vector(0.000001)
      - record: tidings:slo_budget:ratio
        labels: { slo: delivery_latency, stage: push, dependency: "redis,rabbitmq" }
        expr: vector(0.01)
      - record: tidings:slo_budget:ratio
        labels: { slo: convergence, stage: outbox, dependency: "redis,opensearch" }
        expr: vector(0.01)

      # Search, presence, signals and files' bytes have their own dependencies.
      - record: tidings:requests:rate5m
        expr: |
          sum by (status) (
            rate(tidings_http_request_duration_seconds_count{route=~"/v1/.*", route!~"/v1/(search|presence|.*/signals|.*/files|files/.*/content)"}[5m])
          )

      - record: tidings:slo_bad_events:rate5m
        labels: { slo: availability }
        expr: |
          sum(rate(tidings_messages_failed_total{reason!="refused"}[5m]))
          + (sum(tidings:requests:rate5m{status="5xx"}) or vector(0))
      - record: tidings:slo_all_events:rate5m
        labels: { slo: availability }
        expr: |
          sum(rate(tidings_messages_accepted_total[5m]))
          + (sum(tidings:requests:rate5m) or vector(0))
      - record: tidings:slo_bad_events:rate5m
        labels: { slo: durability }
        expr: |
          sum(rate(tidings_journal_sequence_regressions_total[5m]))
          + sum(rate(tidings_audit_losses_total[5m]))
          + sum(rate(tidings_outbox_deaths_total{destination="push"}[5m]))
      - record: tidings:slo_all_events:rate5m
        labels: { slo: durability }
        expr: |
          sum(rate(tidings_messages_persisted_total[5m])) + sum(tidings:slo_bad_events:rate5m{slo="durability"})
      - record: tidings:slo_bad_events:rate5m
        labels: { slo: ordering }
        expr: |
          sum(rate(tidings_journal_sequence_regressions_total[5m])) + sum(rate(tidings_journal_unique_conflicts_total[5m]))
      - record: tidings:slo_all_events:rate5m
        labels: { slo: ordering }
        expr: |
          sum(rate(tidings_messages_persisted_total[5m])) + sum(tidings:slo_bad_events:rate5m{slo="ordering"})
      - record: tidings:slo_bad_events:rate5m
        labels: { slo: delivery_latency }
        expr: |
          sum(
            rate(tidings_deliveries_push_duration_seconds_count[5m])
            or label_replace(rate(tidings_deliveries_channel_duration_seconds_count[5m]), "in", "channel", "", "")
          )
          - sum(
            rate(tidings_deliveries_push_duration_seconds_bucket{le=~"1|1.0"}[5m])
            or label_replace(rate(tidings_deliveries_channel_duration_seconds_bucket{le=~"1|1.0"}[5m]), "in", "channel", "", "")
          )
      - record: tidings:slo_all_events:rate5m
        labels: { slo: delivery_latency }
        expr: |
          sum(
            rate(tidings_deliveries_push_duration_seconds_count[5m])
            or label_replace(rate(tidings_deliveries_channel_duration_seconds_count[5m]), "in", "channel", "", "")
          )
      # Here an event is a moment, and it is bad if a repair or the search index is behind.
      - record: tidings:slo_bad_events:rate5m
        labels: { slo: convergence }
        expr: |
          max(
            tidings_outbox_oldest_age_seconds{destination="membership"} > bool 5
            or tidings_outbox_oldest_age_seconds{destination="search"} > bool 60
          )
      - record: tidings:slo_all_events:rate5m
        labels: { slo: convergence }
        expr: |
          group(tidings_outbox_oldest_age_seconds)

      - record: tidings:slo_errors:ratio_5m
        expr: tidings:slo_bad_events:rate5m / tidings:slo_all_events:rate5m
      - record: tidings:slo_errors:ratio_30m
        expr: sum_over_time(tidings:slo_bad_events:rate5m[30m]) / sum_over_time(tidings:slo_all_events:rate5m[30m])
      - record: tidings:slo_errors:ratio_1h
        expr: sum_over_time(tidings:slo_bad_events:rate5m[1h]) / sum_over_time(tidings:slo_all_events:rate5m[1h])
      - record: tidings:slo_errors:ratio_6h
        expr: sum_over_time(tidings:slo_bad_events:rate5m[6h]) / sum_over_time(tidings:slo_all_events:rate5m[6h])
      - record: tidings:slo_budget_left:ratio_30d
        expr: |
          1 - sum_over_time(tidings:slo_bad_events:rate5m[30d]) / sum_over_time(tidings:slo_all_events:rate5m[30d])
            / on (slo) tidings:slo_budget:ratio

  - name: tidings-funnel
    rules:
      - record: tidings:stage_success:ratio_5m
        labels: { stage: persist }
        expr: |
          sum(rate(tidings_messages_persisted_total[5m]))
          / (sum(rate(tidings_messages_persisted_total[5m])) + sum(rate(tidings_messages_failed_total{reason!="refused"}[5m])))
      - record: tidings:stage_success:ratio_5m
        labels: { stage: broker }
        expr: |
          sum(rate(tidings_messages_broker_confirmed_total[5m])) / sum(rate(tidings_messages_persisted_total[5m]))
      - record: tidings:stage_success:ratio_5m
        labels: { stage: fan_out }
        expr: |
          sum(rate(tidings_messages_fanned_out_total[5m])) / sum(rate(tidings_messages_persisted_total[5m]))
      - record: tidings:stage_success:ratio_5m
        labels: { stage: deliver }
        expr: |
          sum(rate(tidings_deliveries_delivered_total[5m]))
          / (sum(rate(tidings_deliveries_recorded_total[5m])) + sum(rate(tidings_deliveries_unrecorded_total[5m])))
      - record: tidings:stage_success:ratio_5m
        labels: { stage: ack }
        expr: |
          sum(rate(tidings_deliveries_acked_total[5m]))
          / (sum(rate(tidings_deliveries_acked_total[5m])) + sum(rate(tidings_deliveries_failed_total{reason="ack_overdue"}[5m])))

      - record: tidings:stage_duration_seconds_bucket:rate5m
        labels: { stage: accept_to_persist }
        expr: sum by (le) (rate(tidings_messages_persist_duration_seconds_bucket[5m]))
      - record: tidings:stage_duration_seconds_bucket:rate5m
        labels: { stage: persist_to_push }
        expr: sum by (le) (rate(tidings_deliveries_push_duration_seconds_bucket[5m]))
      - record: tidings:stage_duration_seconds_bucket:rate5m
        labels: { stage: persist_to_channel }
        expr: sum by (le) (rate(tidings_deliveries_channel_duration_seconds_bucket[5m]))
      - record: tidings:stage_duration_seconds_bucket:rate5m
        labels: { stage: push_to_ack }
        expr: sum by (le) (rate(tidings_deliveries_ack_duration_seconds_bucket[5m]))
      - record: tidings:stage_duration_seconds:quantile_5m
        labels: { quantile: "0.5" }
        expr: histogram_quantile(0.5, tidings:stage_duration_seconds_bucket:rate5m)
      - record: tidings:stage_duration_seconds:quantile_5m
        labels: { quantile: "0.95" }
        expr: histogram_quantile(0.95, tidings:stage_duration_seconds_bucket:rate5m)
      - record: tidings:stage_duration_seconds:quantile_5m
        labels: { quantile: "0.99" }
        expr: histogram_quantile(0.99, tidings:stage_duration_seconds_bucket:rate5m)
