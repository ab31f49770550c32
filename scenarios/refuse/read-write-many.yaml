# yaml-language-server: $schema=../schema.json
about: A ReadWriteMany PVC stays Pending, with one event that says why, and leaves nothing on disk.
tags: [refuse]
steps:
  - claim: { name: data, size: 8Mi, node: a, access: ReadWriteMany }
  - expect-event: { claim: data, reason: ProvisioningFailed, contains: ReadWriteMany }
  - expect-event: { claim: data, reason: ProvisioningFailed, contains: "the pods of one node can share, or a StorageClass with the parameter sharedAccess" }
  - expect-event: { claim: data, reason: ProvisioningFailed, count: 1, for: 3s }
  - expect-claim: { name: data, phase: Pending }
  - expect-volume: { claim: data, exists: false, on-disk: false }
