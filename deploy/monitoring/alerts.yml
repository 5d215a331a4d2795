# Prometheus alert rules. They expect the scrape job to be called lastlap.
groups:
  - name: lastlap
    rules:
      - alert: LastlapControllerDown
        expr: up{job="lastlap"} == 0 or time() - lastlap_measured_timestamp_seconds > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The controller is down or stuck, so no job is extended.
      - alert: LastlapHookSilent
        expr: lastlap_queue_age_seconds > 300 or (lastlap_paused unless lastlap_queue_age_seconds)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The hook is not reporting the queue, so no job is extended.
      - alert: LastlapNodesUnwatched
        expr: >-
          sum without (state) (lastlap_nodes{state!="up"})
          > 0.1 * sum without (state) (lastlap_nodes)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the nodes have no daemon reporting; see `lastlap nodes`.
      - alert: LastlapChangesFailing
        expr: increase(lastlap_hook_failed_writes_total[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: The scheduler is rejecting changes; see `lastlap doctor --part hook`.
      - alert: LastlapExtensionsTooLate
        expr: increase(lastlap_hook_missed_deadlines_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Jobs reached their limit while their extension waited; raise hook.max_writes.
      - alert: LastlapJobsUnreadable
        expr: lastlap_hook_unreadable_jobs > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The hook cannot read some jobs, and leaves them alone.
      - alert: LastlapForecastsDrifting
        expr: >-
          lastlap_forecast_recent_error_ratio{source="combined"} > 2 * lastlap_forecast_error_ratio
          and lastlap_forecast_recent_error_ratio > 0.05
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Recent forecasts are much worse than usual; see `lastlap models`.
      - alert: LastlapForecastsOverconfident
        expr: >-
          lastlap_forecast_coverage_ratio{source="combined"} < 0.6
          and lastlap_forecast_scored_endings >= 100
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Too few jobs end inside their forecast range; see `lastlap models`.
      - alert: LastlapBundleNotLoaded
        expr: lastlap_bundle_problems > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A new model bundle cannot be loaded, and the old one stays in use.
      - alert: LastlapMessagesRefused
        expr: increase(lastlap_refused_messages_total[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: Something keeps sending with an unknown key or format; see the controller's log.
      - alert: LastlapStillPaused
        expr: lastlap_paused == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: Actions have been paused for a day; `lastlap resume` ends that.
