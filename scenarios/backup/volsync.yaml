# yaml-language-server: $schema=../schema.json
about: A replay of VolSync's copy methods Snapshot and Clone, whose movers are not pinned to a node, and of its volume populator.
tags: [snapshot, backup, clone, slow]
nodes: { a: {}, b: {} }
steps:
  # The method Clone clones a mounted PVC, so its StorageClass must allow a pause.
  - class: { name: pausing, parameters: { maxPause: 5s } }
  - claim: { name: data, size: 8Mi, node: b }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/file, size: 1Mi }

  - snapshot: { name: source, claim: data }
  - expect-snapshot: { name: source, size: 8Mi }
  - claim: { name: temporary, size: 8Mi, restore: source }
  - pod: { name: mover, mounts: { /data: temporary } }
  - verify: { pod: mover, path: /data/file }
  - delete: { claim: temporary, wait: false }
  - delete: { kind: VolumeSnapshot, name: source, wait: false }
  - delete: { pod: mover }
  - expect-snapshot: { name: source, on-disk: false }
  - expect-volume: { claim: temporary, on-disk: false }

  - write: { pod: app, path: /data/file, size: 1Mi }
  - claim: { name: cloned, size: 8Mi, class: pausing, from: data }
  - pod: { name: second-mover, mounts: { /data: cloned } }
  - verify: { pod: second-mover, path: /data/file }
  - delete: { claim: cloned, wait: false }
  - delete: { pod: second-mover, wait: false }

  # The populator fills a twin PVC on the consumer's node, and hands its PV over.
  - snapshot: { name: latest, claim: data }
  - claim:
      name: target
      size: 8Mi
      node: b
      spec: { dataSourceRef: { apiGroup: volsync.backube, kind: ReplicationDestination, name: destination } }
  - claim: { name: twin, size: 8Mi, node: b, restore: latest }
  - expect-claim: { name: twin, phase: Bound }
  - expect-claim: { name: target, phase: Pending, within: 0 }
  - patch: { volume: twin, merge: { spec: { claimRef: { name: target, uid: null, resourceVersion: null } } } }
  - expect-claim: { name: target, phase: Bound }
  - delete: { claim: twin }
  - pod: { name: consumer, mounts: { /data: target } }
  - verify: { pod: consumer, path: /data/file }
