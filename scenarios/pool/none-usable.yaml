# yaml-language-server: $schema=../schema.json
about: A node with no usable pool says why, and the scheduler sends it no PVC until the pool is back.
tags: [pool, observe]
steps:
  - detach-disk: { node: a }
  - expect-event: { node: a, reason: PoolUnusable, contains: the disk is missing, count: 1 }
  - expect-metric: { node: a, name: croft_pool_healthy, value: 0, within: 10s, for: 2s }
  - claim: { name: data, size: 8Mi }
  - pod: { name: app, node: a, mounts: { /data: data }, wait: false }
  - expect-event: { pod: app, reason: FailedScheduling, contains: did not have enough free storage }
  - expect-event: { claim: data, reason: ProvisioningFailed, count: 0 }
  - expect-agent: { node: a, ready: true }

  - attach-disk: { node: a }
  - expect-claim: { name: data, phase: Bound, node: a }
