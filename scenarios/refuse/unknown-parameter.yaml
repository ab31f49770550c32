# yaml-language-server: $schema=../schema.json
about: A PVC whose StorageClass has an unknown parameter stays Pending, with one event that says why, and leaves nothing on disk.
tags: [refuse]
steps:
  - class: { name: misspelt, parameters: { bytesPerNode: 4Ki } }
  - claim: { name: data, size: 8Mi, node: a, class: misspelt }
  - expect-event: { claim: data, reason: ProvisioningFailed, contains: bytesPerInode }
  - expect-event: { claim: data, reason: ProvisioningFailed, count: 1, for: 3s }
  - expect-claim: { name: data, phase: Pending }
  - expect-volume: { claim: data, exists: false, on-disk: false }
