# yaml-language-server: $schema=../schema.json
about: A snapshot survives Retain, can have several contents, and is erased only when one under Delete and all others are gone.
tags: [snapshot, reclaim]
anchors:
  - &content { apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent }
  - &snapshot { apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot }
  - &existing { driver: croft.local, source: { snapshotHandle: $(SNAPSHOT_first)@$(NODE_a) } }
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }
  - snapshot: { name: first, claim: data, policy: Retain }
  - delete: { kind: VolumeSnapshot, name: first }
  - delete: { kind: VolumeSnapshotContent, name: $(CONTENT_first) }
  - delete: { claim: data }
  - expect-snapshot: { name: first, on-disk: true, for: 2s }

  - apply:
      <<: *content
      metadata: { name: $(NAMESPACE)-keeps }
      spec: { <<: *existing, deletionPolicy: Retain, volumeSnapshotRef: { namespace: $(NAMESPACE), name: keeps } }
  - apply:
      <<: *content
      metadata: { name: $(NAMESPACE)-deletes }
      spec: { <<: *existing, deletionPolicy: Delete, volumeSnapshotRef: { namespace: $(NAMESPACE), name: deletes } }
  - apply: { <<: *snapshot, metadata: { name: keeps }, spec: { source: { volumeSnapshotContentName: $(NAMESPACE)-keeps } } }
  - apply: { <<: *snapshot, metadata: { name: deletes }, spec: { source: { volumeSnapshotContentName: $(NAMESPACE)-deletes } } }
  - expect-snapshot: { name: keeps, ready: true, size: 8Mi }
  - expect-snapshot: { name: deletes, ready: true, size: 8Mi }

  - delete: { kind: VolumeSnapshot, name: deletes }
  - expect-event: { kind: VolumeSnapshot, name: keeps, reason: SnapshotDeletionDeferred }
  - claim: { name: copy, size: 8Mi, restore: keeps }
  - expect-claim: { name: copy, phase: Bound }
  - delete: { kind: VolumeSnapshot, name: keeps }
  - expect-snapshot: { name: first, on-disk: true }
  - delete: { kind: VolumeSnapshotContent, name: $(NAMESPACE)-keeps }
  - expect-snapshot: { name: first, on-disk: false, within: 0 }
  - verify: { claim: copy, path: file }
