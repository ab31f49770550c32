nodes: { a: {}, b: {} }
steps:
  - class: { name: own, parameters: { isolation: ISOLATION, placement: consumer } }
  - claim: { name: data, size: SMALL, class: own, block: BLOCK, node: b }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, ON_NODE, size: 1Mi }
  # ARM
  - claim: { name: copy, size: LARGE, class: own, block: BLOCK, from: data, node: a }
  # CRASH
  - expect-claim: { name: copy, phase: Bound, node: a, capacity: LARGE, within: 3m }
  - expect-quota: { claim: copy, limit: LARGE, used: { at-least: 1Mi }, within: 0 }
  # The source PVC can be deleted only if the finalizer that protects it has been removed.
  - delete: { claim: data }
  - verify: { claim: copy, ON_NODE }
  - expect-pool: { node: a, volumes: 1, promised: LARGE }
  - expect-pool: { node: b, volumes: 0 }
