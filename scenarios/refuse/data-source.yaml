# yaml-language-server: $schema=../schema.json
about: A claim with a data source stays Pending, with one event that says why, and leaves nothing on disk.
tags: [refuse]
steps:
  - claim: { name: source, size: 8Mi, node: a }
  - claim: { name: data, size: 8Mi, node: a, spec: { dataSource: { kind: PersistentVolumeClaim, name: source } } }
  - expect-event: { claim: data, reason: ProvisioningFailed, contains: dataSource }
  - expect-event: { claim: data, reason: ProvisioningFailed, count: 1, for: 3s }
  - expect-claim: { name: data, phase: Pending }
  - expect-volume: { claim: data, exists: false, on-disk: false }
