# yaml-language-server: $schema=../schema.json
about: A PVC whose size overflows stays Pending, with one event that says why, and leaves nothing on disk.
tags: [refuse]
steps:
  - claim: { name: data, size: 100E, node: a }
  - expect-event: { claim: data, reason: ProvisioningFailed, contains: too large }
  - expect-event: { claim: data, reason: ProvisioningFailed, count: 1, for: 3s }
  - expect-claim: { name: data, phase: Pending }
  - expect-volume: { claim: data, exists: false, on-disk: false }
