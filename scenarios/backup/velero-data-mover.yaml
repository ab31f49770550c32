# yaml-language-server: $schema=../schema.json
about: A replay of Velero's data mover. It reads a snapshot through a second content and a read-only PVC, and restores through a twin PVC.
tags: [snapshot, backup, slow]
nodes: { a: {}, b: {} }
steps:
  - claim: { name: data, size: 8Mi, node: b }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/file, size: 1Mi }

  # Backup. Velero has its second pair in a namespace of its own, which the driver does not look at.
  - snapshot: { name: backup, claim: data }
  - apply:
      apiVersion: snapshot.storage.k8s.io/v1
      kind: VolumeSnapshot
      metadata: { name: exposed }
      spec: { volumeSnapshotClassName: local, source: { volumeSnapshotContentName: $(NAMESPACE)-exposed } }
  - apply:
      apiVersion: snapshot.storage.k8s.io/v1
      kind: VolumeSnapshotContent
      metadata: { name: $(NAMESPACE)-exposed, annotations: { croft.local/node: $(NODE_b) } }
      spec:
        driver: croft.local
        deletionPolicy: Delete
        volumeSnapshotClassName: local
        source: { snapshotHandle: $(SNAPSHOT_backup)@$(NODE_b) }
        volumeSnapshotRef: { namespace: $(NAMESPACE), name: exposed }
  - patch: { kind: VolumeSnapshotContent, name: $(CONTENT_backup), merge: { spec: { deletionPolicy: Retain } } }
  - delete: { kind: VolumeSnapshot, name: backup }
  - delete: { kind: VolumeSnapshotContent, name: $(CONTENT_backup) }
  - claim: { name: exposed, size: 8Mi, access: ReadOnlyMany, restore: exposed }
  - pod: { name: upload, mounts: { /data: { claim: exposed, read-only: true } } }
  - expect-pod: { name: upload, node: b }
  - verify: { pod: upload, path: /data/file }
  - delete: { pod: upload, wait: false }
  - delete: { claim: exposed, wait: false }
  - delete: { kind: VolumeSnapshot, name: exposed }
  - expect-snapshot: { name: backup, on-disk: false }

  # Restore. The selector keeps the target from being provisioned, and it must keep its node.
  - claim: { name: target, size: 8Mi, spec: { selector: { matchLabels: { velero.io/dynamic-pv-restore: $(NAMESPACE) } } } }
  - pod: { name: restored, node: a, mounts: { /data: target }, wait: false }
  - expect-event: { claim: target, reason: ProvisioningFailed, contains: selector }
  - expect-object: { claim: target, matches: { metadata: { annotations: { volume.kubernetes.io/selected-node: $(NODE_a) } } }, for: 3s }
  - claim: { name: twin, size: 8Mi, node: a }
  - expect-claim: { name: twin, phase: Bound }
  - write: { claim: twin, path: file, size: 1Mi }
  - patch: { volume: twin, merge: { spec: { persistentVolumeReclaimPolicy: Retain } } }
  - delete: { claim: twin }
  - patch: { claim: target, merge: { spec: { volumeName: $(VOLUME_twin) } } }
  - patch:
      volume: twin
      merge:
        metadata:
          labels: { velero.io/dynamic-pv-restore: $(NAMESPACE) }
          annotations: { pv.kubernetes.io/bound-by-controller: null }
        spec: { claimRef: { name: target, uid: null, resourceVersion: null } }
  - expect-claim: { name: target, phase: Bound }
  - patch: { volume: target, merge: { spec: { persistentVolumeReclaimPolicy: Delete } } }
  # At the end, the saved PV's labels replace those of the new one.
  - patch: { volume: target, merge: { metadata: { labels: null } } }
  - patch: { volume: target, merge: { metadata: { labels: { saved: label } } } }
  - expect-pod: { name: restored, ready: true, within: 3m }
  - verify: { pod: restored, path: /data/file }
  - resize: { claim: target, size: 16Mi }
  - expect-claim: { name: target, capacity: 16Mi, within: 2m }
