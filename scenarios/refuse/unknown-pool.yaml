# yaml-language-server: $schema=../schema.json
about: A PVC for a pool that the node lacks stays Pending, with one event that says why, and leaves nothing on disk.
tags: [refuse]
steps:
  - class: { name: elsewhere, parameters: { pool: nowhere } }
  - claim: { name: data, size: 8Mi, node: a, class: elsewhere }
  - expect-event: { claim: data, reason: ProvisioningFailed, contains: nowhere }
  - expect-event: { claim: data, reason: ProvisioningFailed, count: 1, for: 3s }
  - expect-claim: { name: data, phase: Pending }
  - expect-volume: { claim: data, exists: false, on-disk: false }
