steps:
  - class: { name: own, parameters: { isolation: ISOLATION } }
  - claim: { name: other, size: 4Mi, node: a }
  - claim: { name: data, size: SMALL, class: own, block: BLOCK, node: a }
  - expect-claim: { name: data, phase: Bound }
  - expect-claim: { name: other, phase: Bound }
  - write: { claim: data, ON_NODE, size: 1Mi }
  - write: { claim: other, path: kept, size: 1Mi }
  # ARM
  - delete: { claim: data }
  # CRASH
  - expect-volume: { claim: data, exists: false, on-disk: false }
  - verify: { claim: other, path: kept }
  - expect-pool: { node: a, volumes: 1, promised: 4Mi, within: 0 }
