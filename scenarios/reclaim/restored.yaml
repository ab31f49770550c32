# yaml-language-server: $schema=../schema.json
about: A PV that is restored from a backup is Released at once, and its data is kept although its policy is Delete.
tags: [reclaim]
steps:
  - class: { name: keep, reclaim: Retain }
  - claim: { name: first, size: 8Mi, class: keep, node: a }
  - expect-claim: { name: first, phase: Bound }
  - write: { claim: first, path: file, size: 1Mi }
  - delete: { claim: first }
  - delete: { volume: first }
  - apply:
      apiVersion: v1
      kind: PersistentVolume
      metadata: { name: $(VOLUME_first), annotations: { pv.kubernetes.io/provisioned-by: croft.local } }
      spec:
        accessModes: [ReadWriteOnce]
        capacity: { storage: 8Mi }
        storageClassName: $(NAMESPACE)-keep
        persistentVolumeReclaimPolicy: Delete
        claimRef: { namespace: $(NAMESPACE), name: first, uid: from-the-old-cluster }
        csi: { driver: croft.local, volumeHandle: $(VOLUME_first), volumeAttributes: { pool: default } }
        nodeAffinity:
          required:
            nodeSelectorTerms:
              - matchExpressions: [{ key: topology.croft.local/node, operator: In, values: [$(NODE_a)] }]
  - expect-event: { volume: first, reason: VolumeFailedDelete, contains: may be a restored copy }
  - claim: { name: second, size: 8Mi, volume-of: first }
  - expect-claim: { name: second, phase: Bound }
  - verify: { claim: second, path: file }
  # The agent has seen this PV Bound, so the data is deleted when it is Released.
  - expect-object: { volume: second, matches: { metadata: { finalizers: [external-provisioner.volume.kubernetes.io/finalizer] } } }
  - delete: { claim: second }
  - expect-volume: { claim: second, exists: false, on-disk: false }
