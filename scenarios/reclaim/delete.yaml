# yaml-language-server: $schema=../schema.json
about: Under Delete the data, the quota and the PV go, whichever object was deleted first.
tags: [reclaim]
steps:
  - claim: { name: claim-first, size: 8Mi, node: a }
  - claim: { name: volume-first, size: 8Mi, node: a }
  - expect-claim: { name: claim-first, phase: Bound }
  - expect-claim: { name: volume-first, phase: Bound }
  - write: { claim: claim-first, path: file, size: 1Mi }
  - write: { claim: volume-first, path: file, size: 1Mi }

  - delete: { claim: claim-first }
  - expect-volume: { claim: claim-first, exists: false, on-disk: false }

  - delete: { volume: volume-first, wait: false }
  - expect-volume: { claim: volume-first, phase: Bound, on-disk: true, for: 2s }
  - verify: { claim: volume-first, path: file }
  - delete: { claim: volume-first }
  - expect-volume: { claim: volume-first, exists: false, on-disk: false }
