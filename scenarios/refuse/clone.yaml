# yaml-language-server: $schema=../schema.json
about: A clone that cannot be made stays Pending, with an event that says why, and leaves nothing on disk.
tags: [refuse, clone]
steps:
  - claim: { name: source, size: 8Mi, node: a }
  - claim: { name: dying, size: 8Mi, node: a }
  - claim: { name: unbound, size: 8Mi }
  - apply:
      apiVersion: v1
      kind: PersistentVolume
      metadata: { name: $(NAMESPACE) }
      spec:
        storageClassName: local
        accessModes: [ReadWriteOnce]
        capacity: { storage: 8Mi }
        claimRef: { namespace: $(NAMESPACE), name: foreign }
        csi: { driver: other.example.com, volumeHandle: x }
  - claim: { name: foreign, size: 8Mi }
  - expect-claim: { name: source, phase: Bound }
  - expect-claim: { name: dying, phase: Bound }
  - expect-claim: { name: foreign, phase: Bound }
  - patch: { claim: dying, merge: { metadata: { finalizers: [example.com/hold] } } }
  - delete: { claim: dying, wait: false }

  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: small, size: 4Mi, from: source }
  - claim: { name: raw, size: 8Mi, block: true, from: source }
  - claim: { name: own, size: 300Mi, class: isolated, from: source }
  - claim: { name: of-nothing, size: 8Mi, node: a, spec: { dataSource: { kind: PersistentVolumeClaim, name: absent } } }
  - claim: { name: of-unbound, size: 8Mi, node: a, from: unbound }
  - claim: { name: of-dying, size: 8Mi, node: a, from: dying }
  - claim: { name: of-foreign, size: 8Mi, node: a, from: foreign }
  - expect-event: { claim: of-dying, reason: ProvisioningFailed, contains: is being deleted }
  - patch: { claim: dying, merge: { metadata: { finalizers: null } } }
  - expect-event: { claim: small, reason: ProvisioningFailed, contains: smaller than its source }
  - expect-event: { claim: raw, reason: ProvisioningFailed, contains: a clone is of the same kind as its source }
  - expect-event: { claim: own, reason: ProvisioningFailed, contains: a clone is of the same kind as its source }
  - expect-event: { claim: of-nothing, reason: ProvisioningFailed, contains: does not exist }
  - expect-event: { claim: of-unbound, reason: ProvisioningFailed, contains: is not Bound }
  - expect-event: { claim: of-foreign, reason: ProvisioningFailed, contains: is not a volume of croft.local }
  - expect-volume: { claim: small, exists: false, on-disk: false }
  - expect-volume: { claim: raw, exists: false, on-disk: false }
  - expect-volume: { claim: of-nothing, exists: false, on-disk: false }
  - expect-volume: { claim: of-dying, exists: false, on-disk: false }
