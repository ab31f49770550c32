# yaml-language-server: $schema=../schema.json
about: A replay of the expiry of Velero 1.18.1, which deletes a content after two seconds, without waiting for it to be ready.
tags: [snapshot, backup, slow]
alone: true
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - snapshot: { name: backup, claim: data, policy: Retain }
  - delete: { kind: VolumeSnapshot, name: backup }
  - delete: { kind: VolumeSnapshotContent, name: $(CONTENT_backup) }
  - apply:
      apiVersion: snapshot.storage.k8s.io/v1
      kind: VolumeSnapshotContent
      metadata: { name: $(NAMESPACE)-expired }
      spec:
        driver: croft.local
        deletionPolicy: Delete
        source: { snapshotHandle: $(SNAPSHOT_backup)@$(NODE_a) }
        volumeSnapshotRef: { namespace: $(NAMESPACE), name: nothing }
  - expect-object: { kind: VolumeSnapshotContent, name: $(NAMESPACE)-expired, matches: { spec: { deletionPolicy: Delete } }, for: 2s }
  - delete: { kind: VolumeSnapshotContent, name: $(NAMESPACE)-expired, wait: false }
  - expect-snapshot: { name: backup, on-disk: false }
