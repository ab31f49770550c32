# yaml-language-server: $schema=../schema.json
about: A PVC with a selector stays Pending, with one event that says why, and leaves nothing on disk.
tags: [refuse]
steps:
  - claim: { name: data, size: 8Mi, node: a, spec: { selector: { matchLabels: { disk: fast } } } }
  - expect-event: { claim: data, reason: ProvisioningFailed, contains: selector }
  - expect-event: { claim: data, reason: ProvisioningFailed, count: 1, for: 35s } # past the next resync
  - expect-claim: { name: data, phase: Pending }
  - expect-volume: { claim: data, exists: false, on-disk: false }
