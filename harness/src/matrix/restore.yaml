steps:
  - class: { name: own, parameters: { isolation: ISOLATION } }
  - claim: { name: data, size: SMALL, class: own, block: BLOCK, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, ON_NODE, size: 1Mi }
  - snapshot: { name: first, claim: data }
  - delete: { claim: data }
  # ARM
  - claim: { name: copy, size: LARGE, class: own, block: BLOCK, restore: first }
  # CRASH
  - expect-claim: { name: copy, phase: Bound, node: a, capacity: LARGE }
  - expect-quota: { claim: copy, limit: LARGE, used: { at-least: 1Mi }, within: 0 }
  - delete: { kind: VolumeSnapshot, name: first }
  - verify: { claim: copy, ON_NODE }
  - expect-pool: { node: a, volumes: 1, promised: LARGE }
