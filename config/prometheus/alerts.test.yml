# promtool test rules config/prometheus/alerts.test.yml
# Each case is well at first, then has its fault, then is well again. A sample is a minute.
rule_files: [recording.yml, alerts.yml]
evaluation_interval: 1m

tests:
  - name: availability
    interval: 1m
    input_series:
      - { series: 'tidings_messages_accepted_total', values: 0+600x180 }
      - { series: 'tidings_messages_failed_total{reason="unavailable"}', values: 0x60 300+300x59 18000x60 }
      - { series: 'tidings_messages_failed_total{reason="refused"}', values: 0+100x180 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}'
        eval_time: 90m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing", slo="availability", stage="accept", dependency="database", severity="page"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}', eval_time: 130m, exp_samples: [] }
      - { expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}'
        eval_time: 110m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing", slo="availability", stage="accept", dependency="database", severity="ticket"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}', eval_time: 160m, exp_samples: [] }

  - name: durability
    interval: 1m
    input_series:
      - { series: 'tidings_messages_persisted_total', values: 0+600x180 }
      - { series: 'tidings_journal_sequence_regressions_total', values: 0x180 }
      - { series: 'tidings_audit_losses_total', values: 0x180 }
      - { series: 'tidings_outbox_deaths_total{destination="push"}', values: 0x60 1+1x59 60x60 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}'
        eval_time: 90m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing", slo="durability", stage="persist", dependency="database", severity="page"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}', eval_time: 130m, exp_samples: [] }
      - { expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}'
        eval_time: 110m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing", slo="durability", stage="persist", dependency="database", severity="ticket"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}', eval_time: 160m, exp_samples: [] }

  - name: ordering
    interval: 1m
    input_series:
      - { series: 'tidings_messages_persisted_total', values: 0+600x180 }
      - { series: 'tidings_journal_sequence_regressions_total', values: 0x180 }
      - { series: 'tidings_journal_unique_conflicts_total', values: 0x60 1+1x59 60x60 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}'
        eval_time: 90m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing", slo="ordering", stage="persist", dependency="database", severity="page"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}', eval_time: 130m, exp_samples: [] }
      - { expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}'
        eval_time: 110m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing", slo="ordering", stage="persist", dependency="database", severity="ticket"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}', eval_time: 160m, exp_samples: [] }

  - name: delivery_latency
    interval: 1m
    input_series:
      - { series: 'tidings_deliveries_push_duration_seconds_count', values: 0+600x180 }
      - { series: 'tidings_deliveries_push_duration_seconds_bucket{le="1"}', values: 0+600x60 36100+100x59 42600+600x59 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}'
        eval_time: 90m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing", slo="delivery_latency", stage="push", dependency="redis,rabbitmq", severity="page"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}', eval_time: 130m, exp_samples: [] }
      - { expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}'
        eval_time: 110m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing", slo="delivery_latency", stage="push", dependency="redis,rabbitmq", severity="ticket"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}', eval_time: 160m, exp_samples: [] }

  - name: convergence
    interval: 1m
    input_series:
      - { series: 'tidings_outbox_oldest_age_seconds{destination="search"}', values: 30x180 }
      - { series: 'tidings_outbox_oldest_age_seconds{destination="membership"}', values: 1x60 10x59 0x60 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}'
        eval_time: 90m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing", slo="convergence", stage="outbox", dependency="redis,opensearch", severity="page"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}', eval_time: 130m, exp_samples: [] }
      - { expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}'
        eval_time: 110m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing", slo="convergence", stage="outbox", dependency="redis,opensearch", severity="ticket"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsSlowBurn", alertstate="firing"}', eval_time: 160m, exp_samples: [] }

  - name: availability counts failed reads, and not failed searches
    interval: 1m
    input_series:
      - { series: 'tidings_messages_accepted_total', values: 0x180 }
      - { series: 'tidings_messages_failed_total{reason="unavailable"}', values: 0x180 }
      - { series: 'tidings_http_request_duration_seconds_count{route="/v1/sync", method="GET", status="2xx"}', values: 0+600x180 }
      - { series: 'tidings_http_request_duration_seconds_count{route="/v1/sync", method="GET", status="5xx"}', values: 0x60 300+300x59 18000x60 }
      - { series: 'tidings_http_request_duration_seconds_count{route="/v1/search", method="GET", status="5xx"}', values: 0+600x180 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}'
        eval_time: 90m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing", slo="availability", stage="accept", dependency="database", severity="page"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}', eval_time: 130m, exp_samples: [] }

  - name: one late delivery on a quiet server pages nobody
    interval: 1m
    input_series:
      - { series: 'tidings_deliveries_push_duration_seconds_count', values: 0x60 1x60 }
      - { series: 'tidings_deliveries_push_duration_seconds_bucket{le="1"}', values: 0x121 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertname=~".*Burn", alertstate="firing"}[2h])', eval_time: 120m, exp_samples: [] }

  - name: TidingsIntegrityFault
    interval: 1m
    input_series:
      - { series: 'tidings_journal_sequence_regressions_total', values: 0x9 1x40 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsIntegrityFault", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsIntegrityFault", alertstate="firing"}'
        eval_time: 10m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsIntegrityFault", alertstate="firing", severity="page", stage="persist", dependency="database"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsIntegrityFault", alertstate="firing"}', eval_time: 41m, exp_samples: [] }

  - name: TidingsCommitsLost, which outlasts a restart
    interval: 1m
    input_series:
      - { series: 'tidings_database_losses_total{instance="a"}', values: 0x9 1x4 0x70 }
      - { series: 'tidings_database_losses_total{instance="b"}', values: 0x85 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsCommitsLost", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsCommitsLost", alertstate="firing"}'
        eval_time: 10m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsCommitsLost", alertstate="firing", severity="page", stage="persist", dependency="database"}'
            value: 1
      - expr: 'ALERTS{alertname="TidingsCommitsLost", alertstate="firing"}'
        eval_time: 65m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsCommitsLost", alertstate="firing", severity="page", stage="persist", dependency="database"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsCommitsLost", alertstate="firing"}', eval_time: 71m, exp_samples: [] }

  - name: TidingsCommitsLost before the first scrape, and not again after a gap in the scrapes
    interval: 1m
    input_series:
      - { series: 'tidings_database_losses_total{instance="a"}', values: _x10 1x69 stale _x19 1x60 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsCommitsLost", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsCommitsLost", alertstate="firing"}'
        eval_time: 10m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsCommitsLost", alertstate="firing", severity="page", stage="persist", dependency="database"}'
            value: 1
      - expr: 'ALERTS{alertname="TidingsCommitsLost", alertstate="firing"}'
        eval_time: 69m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsCommitsLost", alertstate="firing", severity="page", stage="persist", dependency="database"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsCommitsLost", alertstate="firing"}', eval_time: 71m, exp_samples: [] }
      - { expr: 'ALERTS{alertname="TidingsCommitsLost", alertstate="firing"}', eval_time: 150m, exp_samples: [] }

  - name: TidingsClientsAhead, at the fifth over all replicas
    interval: 1m
    input_series:
      - { series: 'tidings_push_resume_mismatches_total{instance="a"}', values: 0x39 2x9 3x40 }
      - { series: 'tidings_push_resume_mismatches_total{instance="b"}', values: 0x39 2x50 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsClientsAhead", alertstate="firing"}', eval_time: 49m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsClientsAhead", alertstate="firing"}'
        eval_time: 50m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsClientsAhead", alertstate="firing", severity="ticket", stage="persist", dependency="database"}'
            value: 1
      - expr: 'ALERTS{alertname="TidingsClientsAhead", alertstate="firing"}'
        eval_time: 65m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsClientsAhead", alertstate="firing", severity="ticket", stage="persist", dependency="database"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsClientsAhead", alertstate="firing"}', eval_time: 71m, exp_samples: [] }

  - name: TidingsClientsAhead before the first scrape after a long stop
    interval: 1m
    input_series:
      - { series: 'tidings_push_resume_mismatches_total{instance="a"}', values: 0x9 stale _x49 5x40 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsClientsAhead", alertstate="firing"}', eval_time: 59m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsClientsAhead", alertstate="firing"}'
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsClientsAhead", alertstate="firing", severity="ticket", stage="persist", dependency="database"}'
            value: 1
      - expr: 'ALERTS{alertname="TidingsClientsAhead", alertstate="firing"}'
        eval_time: 89m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsClientsAhead", alertstate="firing", severity="ticket", stage="persist", dependency="database"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsClientsAhead", alertstate="firing"}', eval_time: 91m, exp_samples: [] }

  - name: TidingsPushBacklog
    interval: 1m
    input_series:
      - { series: 'tidings_outbox_oldest_age_seconds{destination="push"}', values: 30x9 31x9 30x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsPushBacklog", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsPushBacklog", alertstate="firing"}'
        eval_time: 19m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsPushBacklog", alertstate="firing", severity="page", stage="push", dependency="redis,rabbitmq"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsPushBacklog", alertstate="firing"}', eval_time: 21m, exp_samples: [] }

  - name: TidingsSearchBacklog
    interval: 1m
    input_series:
      - { series: 'tidings_outbox_oldest_age_seconds{destination="search"}', values: 300x9 301x9 300x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsSearchBacklog", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsSearchBacklog", alertstate="firing"}'
        eval_time: 19m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsSearchBacklog", alertstate="firing", severity="ticket", stage="search", dependency="opensearch,database"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsSearchBacklog", alertstate="firing"}', eval_time: 21m, exp_samples: [] }

  - name: TidingsWebhookBacklog
    interval: 1m
    input_series:
      - { series: 'tidings_outbox_oldest_age_seconds{destination="webhook"}', values: 900x9 901x9 900x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsWebhookBacklog", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsWebhookBacklog", alertstate="firing"}'
        eval_time: 19m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsWebhookBacklog", alertstate="firing", destination="webhook", severity="ticket", stage="webhook", dependency="endpoint"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsWebhookBacklog", alertstate="firing"}', eval_time: 21m, exp_samples: [] }

  - name: TidingsRepairStuck
    interval: 1m
    input_series:
      - { series: 'tidings_outbox_oldest_age_seconds{destination="membership"}', values: 60x9 61x9 60x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsRepairStuck", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsRepairStuck", alertstate="firing"}'
        eval_time: 19m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsRepairStuck", alertstate="firing", severity="ticket", stage="membership", dependency="redis,rabbitmq"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsRepairStuck", alertstate="firing"}', eval_time: 21m, exp_samples: [] }

  - name: TidingsDeadJobs
    interval: 1m
    input_series:
      - { series: 'tidings_outbox_dead{destination="push"}', values: 0x9 1x9 0x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsDeadJobs", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsDeadJobs", alertstate="firing"}'
        eval_time: 19m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsDeadJobs", alertstate="firing", severity="ticket", destination="push", stage="push", dependency="database"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsDeadJobs", alertstate="firing"}', eval_time: 21m, exp_samples: [] }

  - name: TidingsDeadLetters
    interval: 1m
    input_series:
      - { series: 'tidings_broker_dead_letter_depth', values: 0x9 1x9 0x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsDeadLetters", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsDeadLetters", alertstate="firing"}'
        eval_time: 19m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsDeadLetters", alertstate="firing", severity="ticket", stage="broker", dependency="rabbitmq"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsDeadLetters", alertstate="firing"}', eval_time: 21m, exp_samples: [] }

  - name: TidingsBreakerOpen
    interval: 1m
    input_series:
      - { series: 'tidings_consumer_breaker_open{destination="search"}', values: 0x9 1x9 0x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsBreakerOpen", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsBreakerOpen", alertstate="firing"}'
        eval_time: 19m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsBreakerOpen", alertstate="firing", severity="ticket", destination="search", stage="search", dependency="opensearch,database"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsBreakerOpen", alertstate="firing"}', eval_time: 21m, exp_samples: [] }

  - name: TidingsDatabaseDown
    interval: 1m
    input_series:
      - { series: 'tidings_dependency_up{dependency="database"}', values: 1x9 0x9 1x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsDatabaseDown", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsDatabaseDown", alertstate="firing"}'
        eval_time: 19m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsDatabaseDown", alertstate="firing", severity="page", stage="persist", dependency="database"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsDatabaseDown", alertstate="firing"}', eval_time: 21m, exp_samples: [] }

  - name: TidingsBeforeWriteFailing, with no failed send, as when on_failure is allow
    interval: 1m
    input_series:
      - { series: 'tidings_before_write_checks_total{outcome="allowed"}', values: 0+60x9 540x9 600+60x69 }
      - { series: 'tidings_before_write_checks_total{outcome="refused"}', values: 0+30x89 }
      - { series: 'tidings_before_write_checks_total{outcome="failed"}', values: 0x9 60+60x9 600x69 }
      - { series: 'tidings_messages_accepted_total', values: 0+60x89 }
      - { series: 'tidings_messages_failed_total{reason="unavailable"}', values: 0x89 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsBeforeWriteFailing", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsBeforeWriteFailing", alertstate="firing"}'
        eval_time: 15m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsBeforeWriteFailing", alertstate="firing", severity="page", stage="accept", dependency="hook"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsFastBurn", alertstate="firing"}', eval_time: 15m, exp_samples: [] }
      - { expr: 'ALERTS{alertname="TidingsBeforeWriteFailing", alertstate="firing"}', eval_time: 25m, exp_samples: [] }
      - { expr: 'ALERTS{alertname="TidingsBeforeWriteUnreliable", alertstate="firing"}', eval_time: 75m, exp_samples: [] }

  - name: TidingsBeforeWriteUnreliable, when a few of many checks fail
    interval: 1m
    input_series:
      - { series: 'tidings_before_write_checks_total{outcome="allowed"}', values: 0+600x130 }
      - { series: 'tidings_before_write_checks_total{outcome="failed"}', values: 0x9 2+2x79 160x40 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsBeforeWriteUnreliable", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - { expr: 'ALERTS{alertname="TidingsBeforeWriteFailing", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsBeforeWriteUnreliable", alertstate="firing"}'
        eval_time: 75m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsBeforeWriteUnreliable", alertstate="firing", severity="ticket", stage="accept", dependency="hook"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsBeforeWriteUnreliable", alertstate="firing"}', eval_time: 125m, exp_samples: [] }

  - name: TidingsBeforeWriteUnreliable, when all of a few checks fail
    interval: 1m
    input_series:
      - { series: 'tidings_before_write_checks_total{outcome="allowed"}', values: 0x80 }
      - { series: 'tidings_before_write_checks_total{outcome="failed"}', values: 0x9 1x19 2x19 3x19 4x10 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsBeforeWriteFailing", alertstate="firing"}', eval_time: 13m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsBeforeWriteUnreliable", alertstate="firing"}'
        eval_time: 75m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsBeforeWriteUnreliable", alertstate="firing", severity="ticket", stage="accept", dependency="hook"}'
            value: 1

  - name: a server without a hook
    interval: 1m
    input_series:
      - { series: 'tidings_before_write_checks_total{outcome="allowed"}', values: 0x70 }
      - { series: 'tidings_before_write_checks_total{outcome="failed"}', values: 0x70 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsBeforeWriteFailing", alertstate="firing"}', eval_time: 70m, exp_samples: [] }
      - { expr: 'ALERTS{alertname="TidingsBeforeWriteUnreliable", alertstate="firing"}', eval_time: 70m, exp_samples: [] }

  - name: TidingsRetentionBehind
    interval: 1m
    input_series:
      - { series: 'tidings_retention_oldest_age_seconds{instance="a"}', values: 0+60x79 0x9 }
      - { series: 'tidings_retention_oldest_age_seconds{instance="b"}', values: 0+60x79 0x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsRetentionBehind", alertstate="firing"}', eval_time: 60m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsRetentionBehind", alertstate="firing"}'
        eval_time: 70m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsRetentionBehind", alertstate="firing", severity="ticket", stage="retention", dependency="database,opensearch"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsRetentionBehind", alertstate="firing"}', eval_time: 81m, exp_samples: [] }

  - name: TidingsDiskFull
    interval: 1m
    input_series:
      - { series: 'tidings_disk_free_bytes', values: 9000000000x9 1000000x9 9000000000x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsDiskFull", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsDiskFull", alertstate="firing"}'
        eval_time: 12m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsDiskFull", alertstate="firing", severity="page", stage="persist", dependency="database"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsDiskFull", alertstate="firing"}', eval_time: 21m, exp_samples: [] }

  - name: late deliveries in channels count towards delivery_latency
    interval: 1m
    input_series:
      - { series: 'tidings_deliveries_push_duration_seconds_count', values: 0+60x20 }
      - { series: 'tidings_deliveries_push_duration_seconds_bucket{le="1"}', values: 0+60x20 }
      - { series: 'tidings_deliveries_channel_duration_seconds_count', values: 0+180x20 }
      - { series: 'tidings_deliveries_channel_duration_seconds_bucket{le="1"}', values: 0+60x20 }
    promql_expr_test:
      - expr: 'round(tidings:slo_bad_events:rate5m{slo="delivery_latency"})'
        eval_time: 15m
        exp_samples: [{ labels: '{slo="delivery_latency"}', value: 2 }]

  - name: TidingsDependencyDown
    interval: 1m
    input_series:
      - { series: 'tidings_dependency_up{dependency="redis"}', values: 1x9 0x9 1x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsDependencyDown", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsDependencyDown", alertstate="firing"}'
        eval_time: 19m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsDependencyDown", alertstate="firing", severity="ticket", stage="push", dependency="redis"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsDependencyDown", alertstate="firing"}', eval_time: 21m, exp_samples: [] }

  - name: TidingsNotificationProviderDown, and no other alert, for a wrong key; none for a short outage
    interval: 1m
    input_series:
      - { series: 'tidings_dependency_up{dependency="apns"}', values: 1x9 0x9 1x9 }
      - { series: 'tidings_consumer_breaker_open{destination="notify:apns"}', values: 0x9 1x9 0x9 }
      - { series: 'tidings_dependency_up{dependency="fcm"}', values: 1x16 0x2 1x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsNotificationProviderDown", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertstate="firing", alertname!="TidingsNoData"}'
        eval_time: 19m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsNotificationProviderDown", alertstate="firing", severity="ticket", dependency="apns", stage="notify:apns"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsNotificationProviderDown", alertstate="firing"}', eval_time: 21m, exp_samples: [] }

  - name: TidingsNotificationsFailing, but not for one failing device on a quiet server
    interval: 1m
    input_series:
      - { series: 'tidings_notifications_total{provider="web", outcome="accepted"}', values: 0+60x9 540x29 600+60x19 }
      - { series: 'tidings_notifications_total{provider="web", outcome="retried"}', values: 0x9 60+60x29 1800x19 }
      - { series: 'tidings_notifications_total{provider="web", outcome="suppressed"}', values: 0+600x59 }
      - { series: 'tidings_notifications_total{provider="fcm", outcome="accepted"}', values: 0x59 }
      - { series: 'tidings_notifications_total{provider="fcm", outcome="retried"}', values: 0+1x59 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsNotificationsFailing", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertstate="firing", alertname!="TidingsNoData"}'
        eval_time: 35m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsNotificationsFailing", alertstate="firing", severity="ticket", provider="web", dependency="web", stage="notify:web"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsNotificationsFailing", alertstate="firing"}', eval_time: 50m, exp_samples: [] }

  - name: TidingsNotificationBacklog, but not for the few old jobs of one failing device
    interval: 1m
    input_series:
      - { series: 'tidings_outbox_oldest_age_seconds{destination="notify:fcm"}', values: 5x14 65+60x19 5x9 }
      - { series: 'tidings_outbox_pending{destination="notify:fcm"}', values: 50x14 650+600x19 50x9 }
      - { series: 'tidings_outbox_oldest_age_seconds{destination="notify:web"}', values: 5+60x44 }
      - { series: 'tidings_outbox_pending{destination="notify:web"}', values: 0+1x44 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsNotificationBacklog", alertstate="firing"}', eval_time: 14m, exp_samples: [] }
      - expr: 'ALERTS{alertstate="firing", alertname!="TidingsNoData"}'
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsNotificationBacklog", alertstate="firing", severity="ticket", destination="notify:fcm", dependency="provider,database", stage="notify:fcm"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsNotificationBacklog", alertstate="firing"}', eval_time: 36m, exp_samples: [] }

  - name: notifications that wait for their delay, under rising load
    interval: 1m
    input_series:
      - { series: 'tidings_outbox_oldest_age_seconds{destination="notify:apns"}', values: 5.3x60 }
      - { series: 'tidings_outbox_pending{destination="notify:apns"}', values: 0+50x60 }
      - { series: 'tidings_outbox_oldest_age_seconds{destination="membership"}', values: 0x60 }
      - { series: 'tidings_dependency_up{dependency="apns"}', values: 1x60 }
      - { series: 'tidings_notifications_total{provider="apns", outcome="accepted"}', values: 0+600x60 }
      - { series: 'tidings_notifications_total{provider="apns", outcome="failed"}', values: 0+30x60 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 60m, exp_samples: [] }
      - expr: 'sum(tidings:slo_bad_events:rate5m{slo="convergence"})'
        eval_time: 60m
        exp_samples: [{ labels: '{}', value: 0 }]

  - name: TidingsReplicaSilent
    interval: 1m
    input_series:
      - { series: 'up{job="tidings", instance="a"}', values: 1x9 0x9 1x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsReplicaSilent", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsReplicaSilent", alertstate="firing"}'
        eval_time: 19m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsReplicaSilent", alertstate="firing", severity="ticket", job="tidings", instance="a", stage="telemetry", dependency="replica"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsReplicaSilent", alertstate="firing"}', eval_time: 21m, exp_samples: [] }

  - name: TidingsNoData
    interval: 1m
    input_series:
      - { series: 'tidings_outbox_oldest_age_seconds{destination="push"}', values: 0x9 stale _x9 0x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="TidingsNoData", alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: 'ALERTS{alertname="TidingsNoData", alertstate="firing"}'
        eval_time: 19m
        exp_samples:
          - labels: 'ALERTS{alertname="TidingsNoData", alertstate="firing", severity="page", stage="telemetry", dependency="replica,database"}'
            value: 1
      - { expr: 'ALERTS{alertname="TidingsNoData", alertstate="firing"}', eval_time: 21m, exp_samples: [] }
