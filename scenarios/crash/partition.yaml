# yaml-language-server: $schema=../schema.json
about: A node that is cut off keeps its data, and catches up when it is reconnected.
tags: [crash]
steps:
  - claim: { name: old, size: 8Mi, node: a }
  - expect-claim: { name: old, phase: Bound }
  - cut-network: { node: a }
  - claim: { name: new, size: 8Mi, node: a }
  - delete: { claim: old }
  - expect-claim: { name: new, phase: Pending, for: 3s }
  - expect-volume: { claim: old, phase: Released, on-disk: true }
  - restore-network: { node: a }
  - expect-claim: { name: new, phase: Bound }
  - expect-volume: { claim: old, exists: false, on-disk: false }
