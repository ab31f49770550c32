# yaml-language-server: $schema=../schema.json
about: Without the snapshot CRDs the agent works as usual. When they arrive it makes its VolumeSnapshotClass, and keeps it.
tags: [snapshot, reconcile]
anchors:
  - &built-in
    kind: VolumeSnapshotClass
    name: local
    matches:
      driver: croft.local
      deletionPolicy: Delete
      metadata: { annotations: { snapshot.storage.kubernetes.io/is-default-class: "true" } }
steps:
  - remove-snapshot-api: {}
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - expect-agent: { node: a, ready: true, for: 5s }

  - install-snapshot-api: {}
  - expect-object: *built-in
  - delete: { kind: VolumeSnapshotClass, name: local, wait: false }
  - expect-object: { <<: *built-in, for: 2s, within: 1m }
  - snapshot: { name: first, claim: data }
  - expect-snapshot: { name: first, on-disk: true }
