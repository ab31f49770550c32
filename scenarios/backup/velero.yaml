# yaml-language-server: $schema=../schema.json
about: A replay of Velero's backup, restore and expiry with snapshots only. Between them, nothing in the cluster names the snapshot.
tags: [snapshot, backup]
anchors:
  - &content { apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent }
  - &saved { driver: croft.local, sourceVolumeMode: Filesystem, source: { snapshotHandle: $(SNAPSHOT_backup)@$(NODE_a) } }
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/file, size: 1Mi }

  # Backup. Velero goes on as soon as the content has a handle, and keeps only that.
  - snapshot: { name: backup, claim: data, wait: false }
  - expect-object: { kind: VolumeSnapshot, name: backup, matches: { status: {} } }
  - expect-object: { kind: VolumeSnapshotContent, name: $(CONTENT_backup), matches: { status: { snapshotHandle: $(SNAPSHOT_backup)@$(NODE_a) } } }
  - write: { pod: app, path: /data/file, size: 1Mi }
  - expect-snapshot: { name: backup, ready: true, size: 8Mi }
  - patch: { kind: VolumeSnapshotContent, name: $(CONTENT_backup), merge: { spec: { deletionPolicy: Retain } } }
  - delete: { kind: VolumeSnapshot, name: backup }
  - delete: { kind: VolumeSnapshotContent, name: $(CONTENT_backup) }

  - delete: { pod: app }
  - delete: { claim: data }
  - expect-volume: { claim: data, on-disk: false }

  # Restore. The PVC names no node.
  - apply:
      apiVersion: snapshot.storage.k8s.io/v1
      kind: VolumeSnapshot
      metadata: { name: restored }
      spec: { source: { volumeSnapshotContentName: $(NAMESPACE)-restored } }
  - apply:
      <<: *content
      metadata: { name: $(NAMESPACE)-restored }
      spec: { <<: *saved, deletionPolicy: Retain, volumeSnapshotRef: { namespace: $(NAMESPACE), name: restored } }
  - claim: { name: copy, size: 8Mi, restore: restored }
  - expect-claim: { name: copy, phase: Bound, node: a }
  - delete: { kind: VolumeSnapshot, name: restored }
  - delete: { kind: VolumeSnapshotContent, name: $(NAMESPACE)-restored }
  - expect-snapshot: { name: backup, on-disk: true }

  # Expiry. The content is bound to nothing.
  - apply:
      <<: *content
      metadata: { name: $(NAMESPACE)-expired }
      spec: { <<: *saved, deletionPolicy: Delete, volumeSnapshotRef: { namespace: $(NAMESPACE), name: nothing } }
  - expect-object: { kind: VolumeSnapshotContent, name: $(NAMESPACE)-expired, matches: { status: { readyToUse: true } } }
  - delete: { kind: VolumeSnapshotContent, name: $(NAMESPACE)-expired }
  - expect-snapshot: { name: backup, on-disk: false, within: 0 }
  - verify: { claim: copy, path: file }
