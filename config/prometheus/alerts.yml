# Alerts. `page` needs somebody now, and `ticket` by the next working day.
# Set the external label `tidings_docs` to where you serve docs/, and the runbook links lead there.
groups:
  - name: tidings-alerts
    rules:
      # 2% of the month's budget within an hour, and still going. On a quiet server, one bad event is no trend.
      - alert: TidingsFastBurn
        expr: |
          14.4 * tidings:slo_budget:ratio < on (slo) group_left tidings:slo_errors:ratio_1h
          and on (slo) 14.4 * tidings:slo_budget:ratio < on (slo) tidings:slo_errors:ratio_5m
          and on (slo) 3600 * avg_over_time(tidings:slo_bad_events:rate5m[1h]) > 5
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "The {{ $labels.slo }} budget is burning fast, at the {{ $labels.stage }} stage ({{ $labels.dependency }})"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#{{ $labels.slo }}'

      # 5% within six hours.
      - alert: TidingsSlowBurn
        expr: |
          6 * tidings:slo_budget:ratio < on (slo) group_left tidings:slo_errors:ratio_6h
          and on (slo) 6 * tidings:slo_budget:ratio < on (slo) tidings:slo_errors:ratio_30m
          and on (slo) 6 * 3600 * avg_over_time(tidings:slo_bad_events:rate5m[6h]) > 5
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "The {{ $labels.slo }} budget is burning steadily, at the {{ $labels.stage }} stage ({{ $labels.dependency }})"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#{{ $labels.slo }}'

      # One of these is too many, whatever the budget says.
      - alert: TidingsIntegrityFault
        expr: |
          sum(increase(tidings_journal_sequence_regressions_total[30m])) > 0
          or sum(increase(tidings_journal_unique_conflicts_total[30m])) > 0
          or sum(increase(tidings_audit_losses_total[30m])) > 0
        labels: { severity: page, stage: persist, dependency: database }
        annotations:
          summary: "The database has lost rows, or given out a number twice"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#durability'

      # It stays for an hour. A replica may count a loss before its first scrape, which `increase` does not see.
      - alert: TidingsCommitsLost
        expr: |
          sum(
            increase(tidings_database_losses_total[1h]) > 0
            or (
              tidings_database_losses_total > 0
              unless tidings_database_losses_total == last_over_time(tidings_database_losses_total[1d] offset 1h)
            )
          )
        labels: { severity: page, stage: persist, dependency: database }
        annotations:
          summary: "The database has lost commits, so acknowledged messages may be gone"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#lost-commits'

      # Clients may return before a replica's first scrape, so a counter that is new or has started again counts whole.
      - alert: TidingsClientsAhead
        expr: |
          sum(
            tidings_push_resume_mismatches_total - last_over_time(tidings_push_resume_mismatches_total[1d] offset 30m) >= 0
            or tidings_push_resume_mismatches_total
          ) >= 5
          or sum(increase(tidings_push_resume_mismatches_total[30m])) >= 5
        labels: { severity: ticket, stage: persist, dependency: database }
        annotations:
          summary: "Clients have had events that the database lacks, so its data may have been put back while no replica ran"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#lost-commits'

      - alert: TidingsPushBacklog
        expr: max(tidings_outbox_oldest_age_seconds{destination="push"}) > 30
        for: 1m
        labels: { severity: page, stage: push, dependency: "redis,rabbitmq" }
        annotations:
          summary: "Push jobs have waited for {{ $value | humanizeDuration }}"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#backlog'

      - alert: TidingsSearchBacklog
        expr: max(tidings_outbox_oldest_age_seconds{destination="search"}) > 300
        for: 5m
        labels: { severity: ticket, stage: search, dependency: "opensearch,database" }
        annotations:
          summary: "The search index is {{ $value | humanizeDuration }} behind"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#backlog'

      - alert: TidingsWebhookBacklog
        expr: max by (destination) (tidings_outbox_oldest_age_seconds{destination=~"webhook|feed"}) > 900
        for: 5m
        labels: { severity: ticket, stage: "{{ $labels.destination }}", dependency: '{{ if eq $labels.destination "feed" }}rabbitmq{{ else }}endpoint{{ end }}' }
        annotations:
          summary: "A {{ $labels.destination }} job has waited for {{ $value | humanizeDuration }}"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#webhook-backlog'

      # A fault of the set-up shows until a notification is accepted, and a short outage for only a minute.
      - alert: TidingsNotificationProviderDown
        expr: count by (dependency) (tidings_dependency_up{dependency=~"apns|fcm|expo|web"} == 0)
        for: 5m
        labels: { severity: ticket, stage: "notify:{{ $labels.dependency }}" }
        annotations:
          summary: "{{ $value }} replicas cannot reach {{ $labels.dependency }}, or it refuses their settings; `tidings status` has the cause"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#notification-provider-down'

      # It sees what the status does not, such as a Web Push outage, or tokens that all turn out to be dead.
      - alert: TidingsNotificationsFailing
        expr: |
          sum by (provider) (rate(tidings_notifications_total{outcome=~"retried|failed"}[10m]))
          / sum by (provider) (rate(tidings_notifications_total{outcome!="suppressed"}[10m])) > 0.5
          and sum by (provider) (increase(tidings_notifications_total{outcome=~"retried|failed"}[10m])) > 50
        for: 10m
        labels: { severity: ticket, stage: "notify:{{ $labels.provider }}", dependency: "{{ $labels.provider }}" }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tries to notify through {{ $labels.provider }} fail"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#notifications-failing'

      # Every job waits for the delay, and one failing device keeps its jobs old, so neither age nor size is enough alone.
      - alert: TidingsNotificationBacklog
        expr: |
          max by (destination) (tidings_outbox_oldest_age_seconds{destination=~"notify:.*"}) > 300
          and max by (destination) (tidings_outbox_pending) - max by (destination) (tidings_outbox_pending offset 10m) > 100
        for: 5m
        labels: { severity: ticket, stage: "{{ $labels.destination }}", dependency: "provider,database" }
        annotations:
          summary: "The {{ $labels.destination }} backlog is growing, and its oldest job has waited for {{ $value | humanizeDuration }}"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#notification-backlog'

      - alert: TidingsRepairStuck
        expr: max(tidings_outbox_oldest_age_seconds{destination="membership"}) > 60
        for: 2m
        labels: { severity: ticket, stage: membership, dependency: "redis,rabbitmq" }
        annotations:
          summary: "A repair of the membership caches has waited for {{ $value | humanizeDuration }}"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#stuck-repair'

      - alert: TidingsDeadJobs
        expr: max by (destination) (tidings_outbox_dead) > 0
        for: 1m
        labels: { severity: ticket, stage: "{{ $labels.destination }}", dependency: database }
        annotations:
          summary: "{{ $value }} {{ $labels.destination }} jobs are dead"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#dead-jobs'

      - alert: TidingsDeadLetters
        expr: max(tidings_broker_dead_letter_depth) > 0
        for: 1m
        labels: { severity: ticket, stage: broker, dependency: rabbitmq }
        annotations:
          summary: "RabbitMQ has {{ $value }} messages that were not jobs"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#dead-letters'

      - alert: TidingsBreakerOpen
        expr: sum by (destination) (tidings_consumer_breaker_open{destination!~"webhook|feed|notify:.*"}) > 0
        for: 1m
        labels: { severity: ticket, stage: "{{ $labels.destination }}", dependency: '{{ if eq $labels.destination "search" }}opensearch{{ else }}redis{{ end }},database' }
        annotations:
          summary: "{{ $value }} replicas are turning {{ $labels.destination }} jobs away"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#open-breaker'

      # It counts checks and not 503s, so it also fires when `on_failure = "allow"` stores the writes unchecked.
      - alert: TidingsBeforeWriteFailing
        expr: |
          sum(rate(tidings_before_write_checks_total{outcome="failed"}[5m])) / sum(rate(tidings_before_write_checks_total[5m])) > 0.05
          and sum(increase(tidings_before_write_checks_total{outcome="failed"}[5m])) > 5
        for: 2m
        labels: { severity: page, stage: accept, dependency: hook }
        annotations:
          summary: "{{ $value | humanizePercentage }} of before-write checks fail, so those writes are refused or stored unchecked"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#before-write-hook'

      # Failures that are too few to page for, as on a quiet server. A single burst leaves the window before `for` ends.
      - alert: TidingsBeforeWriteUnreliable
        expr: sum(increase(tidings_before_write_checks_total{outcome="failed"}[30m])) > 0
        for: 1h
        labels: { severity: ticket, stage: accept, dependency: hook }
        annotations:
          summary: "Before-write checks have kept failing for an hour, so some writes are refused or stored unchecked"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#before-write-hook'

      - alert: TidingsRetentionBehind
        expr: max(tidings_retention_oldest_age_seconds) > 3600
        for: 5m
        labels: { severity: ticket, stage: retention, dependency: "database,opensearch" }
        annotations:
          summary: "Expired or purged messages have waited for {{ $value | humanizeDuration }} to be deleted"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#retention-behind'

      - alert: TidingsDatabaseDown
        expr: count by (dependency) (tidings_dependency_up{dependency="database"} == 0)
        for: 20s
        labels: { severity: page, stage: persist }
        annotations:
          summary: "{{ $value }} replicas cannot read or write the database; `tidings status` has the cause"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#dependency-down'

      - alert: TidingsDependencyDown
        expr: count by (dependency) (tidings_dependency_up{dependency!~"database|apns|fcm|expo|web"} == 0)
        for: 20s
        labels: { severity: ticket, stage: '{{ if eq $labels.dependency "opensearch" }}search{{ else if eq $labels.dependency "files" "jwks" }}accept{{ else }}push{{ end }}' }
        annotations:
          summary: "{{ $value }} replicas cannot use {{ $labels.dependency }}; `tidings status` has the cause"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#dependency-down'

      - alert: TidingsDiskFull
        expr: min(tidings_disk_free_bytes) < 256 * 1024 * 1024
        for: 1m
        labels: { severity: page, stage: persist, dependency: database }
        annotations:
          summary: "The database's disk is full or nearly so, with {{ $value | humanize1024 }}B free"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#full-disk'

      - alert: TidingsReplicaSilent
        expr: up{job="tidings"} == 0
        for: 2m
        labels: { severity: ticket, stage: telemetry, dependency: replica }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#missing-data'

      - alert: TidingsNoData
        expr: absent(tidings_outbox_oldest_age_seconds)
        for: 2m
        labels: { severity: page, stage: telemetry, dependency: "replica,database" }
        annotations:
          summary: "No replica reports its backlogs, so the other alerts are blind"
          runbook_url: '{{ or $externalLabels.tidings_docs "docs" }}/runbook.md#missing-data'
