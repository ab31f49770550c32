# yaml-language-server: $schema=../schema.json
about: A PVC whose PV names a node's old name, or was restored from a backup, is recovered, and one on a deleted Node is deleted by release-node.
tags: [operate, slow]
anchors:
  - &on-the-old-name
    required:
      nodeSelectorTerms: [{ matchExpressions: [{ key: topology.croft.local/node, operator: In, values: [old-name] }] }]
steps:
  - class: { name: keep, reclaim: Retain }
  - claim: { name: first, size: 8Mi, class: keep, node: a }
  - claim: { name: second, size: 8Mi, class: keep, node: a }
  - expect-claim: { name: first, phase: Bound }
  - expect-claim: { name: second, phase: Bound }
  - write: { claim: first, path: file, size: 1Mi }
  - write: { claim: second, path: file, size: 2Mi }
  - delete: { claim: first }
  - delete: { volume: first }
  - delete: { claim: second }
  - delete: { volume: second }

  # The objects as they would be, had the node been called old-name.
  - apply:
      apiVersion: v1
      kind: PersistentVolume
      metadata: { name: $(VOLUME_first) }
      spec: &volume
        storageClassName: local
        persistentVolumeReclaimPolicy: Delete
        accessModes: [ReadWriteOnce]
        capacity: { storage: 8Mi }
        nodeAffinity: *on-the-old-name
        csi: { driver: croft.local, volumeHandle: $(VOLUME_first) }
        claimRef: { namespace: $(NAMESPACE), name: moved }
  - claim: { name: moved, size: 8Mi, spec: { volumeName: $(VOLUME_first) } }
  - expect-claim: { name: moved, phase: Bound }
  - apply:
      apiVersion: v1
      kind: PersistentVolume
      metadata: { name: $(VOLUME_second) }
      spec:
        <<: *volume
        nodeAffinity:
          required:
            nodeSelectorTerms: [{ matchExpressions: [{ key: topology.croft.local/node, operator: In, values: [$(NODE_a)] }] }]
        csi: { driver: croft.local, volumeHandle: $(VOLUME_second), volumeAttributes: { pool: default } }
        claimRef: { namespace: $(NAMESPACE), name: restored, uid: from-the-backup }
  - claim: { name: restored, size: 8Mi, spec: { volumeName: $(VOLUME_second) } }
  - expect-volume: { claim: restored, phase: Released }

  - croft: { args: [release-node, old-name, --yes], status: 1, contains: run kubectl croft recover }
  - croft: { args: [recover, -n, $(NAMESPACE), --yes] }
  - expect-claim: { name: moved, phase: Bound, node: a }
  - expect-claim: { name: restored, phase: Bound }
  - expect-volume: { claim: moved, reclaim: Delete }
  - verify: { claim: moved, path: file }
  - verify: { claim: restored, path: file }

  - apply:
      apiVersion: v1
      kind: PersistentVolume
      metadata: { name: $(NAMESPACE), finalizers: [external-provisioner.volume.kubernetes.io/finalizer] }
      spec:
        <<: *volume
        csi: { driver: croft.local, volumeHandle: gone }
        claimRef: { namespace: $(NAMESPACE), name: gone }
  - claim: { name: gone, size: 8Mi, spec: { volumeName: $(NAMESPACE) } }
  - expect-claim: { name: gone, phase: Bound }
  - croft: { args: [release-node, old-name, --yes] }
  - expect-object: { claim: gone, absent: true }
  - expect-object: { kind: PersistentVolume, name: $(NAMESPACE), absent: true }
  - expect-claim: { name: moved, phase: Bound }
