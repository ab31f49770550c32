# yaml-language-server: $schema=../schema.json
about: No pod is evicted while a clone still needs one of the volumes that move together.
tags: [move, clone, slow]
nodes: { a: {}, b: {} }
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - claim: { name: wal, size: 8Mi, node: a }
  - pod: { name: app, mounts: { /data: data, /wal: wal } }
  - write: { pod: app, path: /wal/kept, size: 1Mi }
  # This waits until its source is unmounted.
  - claim: { name: copy, size: 8Mi, from: wal }
  - expect-event: { claim: copy, reason: ProvisioningFailed, contains: waits until its source is unmounted }

  - start-croft: { args: [move, data, wal, --to, $(NODE_b), --keep, 0s, --evict, --yes], until: for a snapshot or a clone of it }
  - expect-object: { pod: app, matches: { metadata: { deletionTimestamp: null }, status: { phase: Running } }, for: 5s }
  - delete: { claim: copy }
  - end-croft: { contains: [evicted pod app, moved to pool] }
  - expect-claim: { name: wal, phase: Bound, node: b, within: 0 }
  - verify: { claim: wal, path: kept }
