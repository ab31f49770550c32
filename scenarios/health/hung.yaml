# yaml-language-server: $schema=../schema.json
about: A disk that hangs is reported, blocks neither another pool nor the health endpoint, and serves again when it answers.
tags: [health, pool, slow]
nodes:
  a:
    disks:
      stuck: { size: 400Mi }
agent:
  pools:
    - { name: stuck, type: filesystem, path: /mnt/stuck }
    - { name: default, type: filesystem, path: /var/lib/croft }
anchors:
  - &stuck { size: 8Mi, class: stuck, node: a }
steps:
  - class: { name: stuck, parameters: { pool: stuck } }
  - expect-metric: { node: a, name: croft_pool_healthy, value: 2 }
  - claim: { <<: *stuck, name: old }
  - expect-claim: { name: old, phase: Bound }
  - expect-output: { node: a, run: 'grep -q "exposed.: true" "/mnt/stuck/records/$VOLUME_old.json"' }
  - on-node: { node: a, run: xfs_freeze -f /mnt/stuck, undo: xfs_freeze -u /mnt/stuck || true }
  - delete: { claim: old }
  # More PVCs than the agent has workers.
  - claim: { <<: *stuck, name: s1 }
  - claim: { <<: *stuck, name: s2 }
  - claim: { <<: *stuck, name: s3 }
  - claim: { <<: *stuck, name: s4 }
  - claim: { <<: *stuck, name: s5 }
  - claim: { <<: *stuck, name: s6 }
  - claim: { <<: *stuck, name: s7 }
  - claim: { <<: *stuck, name: s8 }
  - claim: { <<: *stuck, name: s9 }
  - claim: { name: data, size: 8Mi }
  - pod: { name: app, node: a, mounts: { /data: data } }
  - write: { pod: app, path: /data/file, size: 1Mi }
  - expect-event: { node: a, reason: PoolUnusable, contains: has not answered }
  - expect-metric: { node: a, name: croft_pool_healthy, labels: { pool: stuck }, value: 0 }
  - expect-agent: { node: a, ready: true }
  - resize: { claim: data, size: 16Mi }
  - expect-claim: { name: data, capacity: 16Mi }
  - expect-event: { claim: s1, reason: ProvisioningFailed, contains: check that its pool's disk answers }
  - expect-event: { volume: old, reason: VolumeDelete, contains: check that its pool's disk answers }

  - on-node: { node: a, run: xfs_freeze -u /mnt/stuck }
  - expect-metric: { node: a, name: croft_pool_healthy, value: 2 }
  - expect-claim: { name: s1, phase: Bound }
  - expect-volume: { claim: old, exists: false, on-disk: false }
