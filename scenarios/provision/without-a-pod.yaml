# yaml-language-server: $schema=../schema.json
about: A PVC placed on a node gets a PV that names its PVC, node, pool and StorageClass, and one event.
tags: [provision]
steps:
  - class: { name: careful, mount-options: [noatime] }
  - claim: { name: data, size: 8Mi, class: careful, node: a }
  - expect-claim: { name: data, phase: Bound, node: a, capacity: 8Mi }
  - expect-object:
      volume: data
      matches:
        metadata:
          annotations: { pv.kubernetes.io/provisioned-by: croft.local }
          finalizers: [external-provisioner.volume.kubernetes.io/finalizer]
        spec:
          claimRef: { namespace: $(NAMESPACE), name: data }
          csi: { driver: croft.local, volumeHandle: $(VOLUME_data), volumeAttributes: { pool: default } }
          nodeAffinity:
            required: { nodeSelectorTerms: [{ matchExpressions: [{ key: topology.croft.local/node, values: [$(NODE_a)] }] }] }
          accessModes: [ReadWriteOnce]
          mountOptions: [noatime]
          persistentVolumeReclaimPolicy: Delete
  - expect-volume: { claim: data, on-disk: true }
  - expect-event: { claim: data, reason: ProvisioningSucceeded, count: 1 }
