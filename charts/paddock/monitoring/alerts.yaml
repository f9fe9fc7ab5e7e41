# Every copy of the gateway reports the installation's gauges, hence `max`.
groups:
  - name: paddock
    rules:
      - record: paddock:name_holder
        expr: max by (name, model) (paddock_named_model)

      - alert: PaddockSubmissionsFail
        expr: max(paddock_failures_last_hour) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} deployments failed in the last hour. Run `paddock list --status failed`."

      - alert: PaddockGpuQueueIsSlow
        expr: max(paddock_gpu_queue_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: A submission has waited over half an hour for GPUs. Run `paddock services`.

      - alert: PaddockSweepIsStuck
        expr: |
          time() - max(paddock_last_sweep_timestamp_seconds)
            > 3 * max(paddock_sweep_interval_seconds > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The sweep has missed three turns, so nothing is retired or cleaned up. Run `paddock doctor`.

      - alert: PaddockReconcilerIsDown
        expr: max(paddock_reconciler_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No model can wake, sleep or restart. Run `paddock doctor`.

      - alert: PaddockModelFails
        expr: |
          paddock:name_holder * on (model) group_left
            sum by (model) (rate(paddock_engine_calls_total{outcome="error"}[5m]))
            / on (model) group_left sum by (model) (rate(paddock_engine_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the calls to {{ $labels.name }} ({{ $labels.model }}) fail."

      - alert: PaddockModelIsSlow
        expr: |
          paddock:name_holder * on (model) group_left histogram_quantile(
            0.95, sum by (model, le) (rate(paddock_model_seconds_bucket[5m]))) > 8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the answers of {{ $labels.name }} ({{ $labels.model }}) take more than 8 s."
