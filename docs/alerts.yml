# Example Prometheus rules for the metrics in metrics.md. Fit the thresholds to your traffic.
groups:
  - name: celery-inbox
    rules:
      - alert: InboxMetricsMissing
        expr: absent(celery_inbox_up)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No metrics are arriving from `celery inbox flower`, so no other rule can fire.

      - alert: InboxDatabaseAway
        expr: celery_inbox_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Flower can't read the {{ $labels.box }}'s database."

      - alert: InboxBeatStopped
        expr: celery_inbox_beat_age_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is running beat's ticks. Check beat, the broker and the workers.

      - alert: InboxBacklogHasNoWorker
        expr: |
          sum without (status) (celery_inbox_messages{status!="dead"}) > 0
            and celery_inbox_workers == 0 and celery_inbox_paused == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} has a backlog of {{ $value }} and no live worker."

      - alert: InboxFallingBehind
        expr: celery_inbox_oldest_due_seconds > 300 and celery_inbox_paused == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Work for {{ $labels.name }} has waited {{ $value | humanizeDuration }}."

      - alert: InboxDeadLetters
        expr: celery_inbox_messages{status="dead"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has {{ $value }} dead letters: see /{{ $labels.box }}/dead."

      - alert: InboxKeysBlocked
        expr: celery_inbox_blocked_keys > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} keys of {{ $labels.name }} wait behind a dead letter."

      - alert: InboxAttemptsFailing
        expr: |
          rate(celery_inbox_failed_attempts_total[10m])
            > 0.25 * rate(celery_inbox_completed_total[10m]) + 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the attempts of {{ $labels.name }} fail."

      - alert: OutboxDestinationUnavailable
        expr: celery_inbox_destination_available == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} is unavailable, and its deliveries are waiting."

      - alert: InboxQuarantineNotEmpty
        expr: celery_inbox_quarantined > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} bodies were refused: see /inbox/quarantine."

      - alert: InboxLeftPaused
        expr: celery_inbox_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has been paused for an hour."
