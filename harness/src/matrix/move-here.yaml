nodes: { a: {}, b: {} }
steps:
  - class: { name: own, parameters: { isolation: ISOLATION } }
  - claim: { name: data, size: SMALL, class: own, block: BLOCK, node: b }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, ON_NODE, size: 1Mi }
  # directory: - write: { claim: data, path: second, size: 64Ki }
  # ARM
  - start-croft: { args: &move [move, data, --to, "$(NODE_a)", --keep, 0s, --yes] }
  # CRASH
  - end-croft: { kill: true }
  - croft: { args: *move, contains: "moved to pool default on $(NODE_a)" }
  - expect-claim: { name: data, phase: Bound, node: a, capacity: SMALL, within: 0 }
  - expect-volume: { claim: data, reclaim: Delete, loops: 0, within: 0 }
  - expect-quota: { claim: data, limit: SMALL, used: { at-least: 1Mi }, within: 0 }
  - verify: { claim: data, ON_NODE }
  # directory: - verify: { claim: data, path: second }
  - expect-pool: { node: a, volumes: 1, promised: SMALL }
  - expect-pool: { node: b, volumes: 0 }
