# yaml-language-server: $schema=../schema.json
about: A pool's disk that was attached to the wrong node for a while returns with its data and its limits.
tags: [pool, slow]
nodes:
  a: { disk: 512Mi }
  b: { disk: 512Mi }
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 1Mi }
  - attach-disk: { node: b, from: a }
  - expect-pool: { node: a, volumes: 0, within: 0 }
  - expect-event: { node: b, reason: PoolUnusable, contains: a different disk is mounted }
  - expect-metric: { node: b, name: croft_pool_condition, labels: { reason: PoolUnusable }, value: 1 }
  - expect-pool: { node: b, volumes: 1, promised: 8Mi, for: 3s }
  - attach-disk: { node: a }
  - attach-disk: { node: b }
  - expect-metric: { node: b, name: croft_pool_condition, absent: true }
  - verify: { claim: data, path: kept }
  - resize: { claim: data, size: 16Mi }
  - expect-quota: { claim: data, limit: 16Mi }
