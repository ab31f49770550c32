# yaml-language-server: $schema=../schema.json
about: A snapshot or a restore that cannot be made says why, and no PVC is bound to an empty or a foreign volume.
tags: [snapshot, refuse]
anchors:
  - &snapshot { apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot }
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - snapshot: { name: good, claim: data }
  - snapshot: { name: misspelt, claim: data, parameters: { maxPuase: 1s }, wait: false }
  - apply:
      apiVersion: snapshot.storage.k8s.io/v1
      kind: VolumeSnapshotContent
      metadata: { name: $(NAMESPACE)-unknown }
      spec:
        driver: croft.local
        deletionPolicy: Delete
        source: { snapshotHandle: snap-unknown@$(NODE_a) }
        volumeSnapshotRef: { namespace: $(NAMESPACE), name: unknown }
  - apply: { <<: *snapshot, metadata: { name: unknown }, spec: { source: { volumeSnapshotContentName: $(NAMESPACE)-unknown } } }
  # This one names the content of another VolumeSnapshot, as a tenant could name a neighbour's.
  - apply: { <<: *snapshot, metadata: { name: borrowed }, spec: { source: { volumeSnapshotContentName: $(CONTENT_good) } } }

  - claim: { name: smaller, size: 4Mi, restore: good }
  - claim: { name: other-kind, size: 300Mi, class: isolated, restore: good }
  - claim: { name: raw, size: 8Mi, block: true, restore: good }
  - claim: { name: of-unknown, size: 8Mi, node: a, restore: unknown }
  - claim: { name: of-borrowed, size: 8Mi, node: a, restore: borrowed }

  - expect-event: { kind: VolumeSnapshot, name: misspelt, reason: SnapshotCreationFailed, contains: maxPuase }
  - expect-event: { kind: VolumeSnapshotContent, name: $(CONTENT_unknown), reason: SnapshotUnusable, contains: is in none of the pools }
  - expect-event: { claim: smaller, reason: ProvisioningFailed, contains: ask for at least 8Mi }
  - expect-event: { claim: other-kind, reason: ProvisioningFailed, contains: a StorageClass without isolation }
  - expect-event: { claim: raw, reason: ProvisioningFailed, contains: use volumeMode Filesystem }
  - expect-event: { claim: of-unknown, reason: ProvisioningFailed, contains: is not ready }
  - expect-event: { claim: of-borrowed, reason: ProvisioningFailed, contains: is not ready }
  - expect-snapshot: { name: misspelt, ready: false, on-disk: false }
  - expect-objects: { kind: PersistentVolumeClaim, matches: { status: { phase: Pending } }, count: 5, for: 2s }
