# yaml-language-server: $schema=../schema.json
about: Under Retain the data outlives the PVC, and even the PV, and can be bound again.
tags: [reclaim]
steps:
  - class: { name: keep, reclaim: Retain }
  - claim: { name: first, size: 8Mi, class: keep, node: a }
  - expect-claim: { name: first, phase: Bound }
  - write: { claim: first, path: file, size: 1Mi }
  - delete: { claim: first }
  - expect-volume: { claim: first, phase: Released, on-disk: true, within: 30s, for: 2s }

  - claim: { name: second, size: 8Mi, volume-of: first }
  - expect-claim: { name: second, phase: Bound }
  - verify: { claim: second, path: file }
  - delete: { claim: second }
  - delete: { volume: second }
  - expect-volume: { claim: second, exists: false, on-disk: true, for: 2s }

  - claim: { name: third, size: 8Mi, volume-of: second }
  - pod: { name: app, mounts: { /data: third } }
  - verify: { pod: app, path: /data/file }
