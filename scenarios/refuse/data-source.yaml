# yaml-language-server: $schema=../schema.json
about: A PVC that names a VolumeSnapshot is refused with one event, and one that names a populator is left to it.
tags: [refuse, clone]
steps:
  - claim: { name: populated, size: 8Mi, node: a, spec: { dataSourceRef: { apiGroup: example.com, kind: Seed, name: x } } }
  - claim:
      name: restored
      size: 8Mi
      node: a
      spec: { dataSource: { apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: x } }
  - expect-event: { claim: restored, reason: ProvisioningFailed, contains: VolumeSnapshot }
  - expect-event: { claim: restored, reason: ProvisioningFailed, contains: is not supported, count: 1, for: 3s }
  - expect-volume: { claim: restored, exists: false, on-disk: false }
  - expect-event: { claim: populated, reason: ProvisioningFailed, count: 0, within: 0 }
  - expect-volume: { claim: populated, exists: false, on-disk: false, within: 0 }
  - expect-object: { claim: populated, matches: { metadata: { annotations: { volume.kubernetes.io/selected-node: $(NODE_a) } } } }
