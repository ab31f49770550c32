# yaml-language-server: $schema=../schema.json
about: A PV that is re-created by hand with a larger size gets a limit to match.
tags: [reclaim, quota]
steps:
  - class: { name: keep, reclaim: Retain }
  - claim: { name: first, size: 8Mi, class: keep, node: a }
  - expect-claim: { name: first, phase: Bound }
  - delete: { claim: first }
  - patch: { volume: first, merge: { spec: { capacity: { storage: 16Mi } } } }
  - delete: { volume: first }
  - claim: { name: second, size: 16Mi, volume-of: first }
  - expect-claim: { name: second, capacity: 16Mi }
  - expect-quota: { claim: second, limit: 16Mi, within: 15s }
