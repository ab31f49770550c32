groups:
  - name: croft
    rules:
      - alert: CroftAgentDown
        expr: up{job="croft"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The agent on {{ $labels.node }} does not answer, so pods there may be unable to mount volumes.
      - alert: CroftPoolUnusable
        expr: croft_pool_healthy == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Pool {{ $labels.pool }} is unusable; kubectl describe node {{ $labels.node }} says why.
      - alert: CroftPoolFull
        expr: croft_pool_condition{reason="PoolFull"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.node }} is full, so writes fail in all its volumes.
      - alert: CroftVolumeDamaged
        expr: croft_volume_condition{reason=~"VolumeSetAside|VolumeDataMissing"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Volume {{ $labels.volume }} on {{ $labels.node }} cannot be served ({{ $labels.reason }}).
      - alert: CroftVolumeQuotaEscaped
        expr: >-
          croft_volume_condition{reason="VolumeQuotaEscaped"} == 1
          unless on (node, volume) croft_volume_info{state=~"deleted|deleting"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} has files outside its quota.
      - alert: CroftPoolNearlyPromised
        expr: croft_pool_available_bytes / croft_pool_size_bytes < 0.1 unless croft_pool_retired
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.node }} has under 10% left for new or growing volumes.
      - alert: CroftVolumeNearlyFull
        expr: >-
          croft_volume_used_bytes / croft_volume_limit_bytes > 0.9
          unless on (node, volume) croft_volume_info{state=~"deleted|deleting"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} has used over 90% of its bytes.
      - alert: CroftVolumeNearlyOutOfInodes
        expr: >-
          croft_volume_used_inodes / croft_volume_limit_inodes > 0.9
          unless on (node, volume) croft_volume_info{state=~"deleted|deleting"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} has used over 90% of its inodes.
      - alert: CroftOperationsFailing
        expr: sum by (node, operation, reason) (rate(croft_operation_failures_total{reason!="refused"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: On {{ $labels.node }}, {{ $labels.operation }} keeps failing ({{ $labels.reason }}).
