# yaml-language-server: $schema=../schema.json
about: Metrics show each volume, mounted or not, each pool and each operation, and a deletion leaves an audit line.
tags: [observe, quota]
needs: [quotas]
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - claim: { name: huge, size: 1Pi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 2Mi }
  - expect-metric: { node: a, claim: data, name: croft_volume_used_bytes, value: { at-least: 2Mi, at-most: 3Mi } }
  - expect-metric: { node: a, claim: data, name: croft_volume_limit_bytes, value: 8Mi }
  - expect-metric: { node: a, claim: data, name: croft_volume_used_inodes, value: 2 }
  - expect-metric: { node: a, claim: data, name: croft_volume_limit_inodes, value: 4096 }
  - expect-metric: { node: a, name: croft_pool_healthy, labels: { pool: default }, value: 1 }
  - expect-metric: { node: a, name: croft_pool_size_bytes, value: { at-least: 19Gi, at-most: 20Gi } }
  - expect-metric: { node: a, name: croft_pool_promised_bytes, value: { at-least: 10Mi } }
  - expect-metric: { node: a, name: croft_pool_used_bytes, value: { at-least: 2Mi } }
  - expect-metric:
      node: a
      name: croft_operation_duration_seconds_count
      labels: { operation: provision }
      value: { at-least: 2 }
  - expect-metric:
      node: a
      name: croft_operation_failures_total
      labels: { operation: provision, reason: no_room }
      value: { at-least: 1 }

  - delete: { claim: data }
  - expect-agent: { node: a, log: deleted volume audit=true pool="default" volume=$(VOLUME_data) }
  - expect-metric: { node: a, claim: data, name: croft_volume_limit_bytes, absent: true }
