nodes: { a: {}, b: {} }
steps:
  - class: { name: own, parameters: { isolation: ISOLATION } }
  - claim: { name: data, size: SMALL, class: own, block: BLOCK, node: a }
  - pod: { name: app, USE }
  - write: { pod: app, IN_POD, size: 1Mi }
  # ARM
  - start-croft: { args: &move [move, data, --to, "$(NODE_b)", --evict, --keep, 0s, --yes] }
  # CRASH
  - end-croft: { kill: true }
  - croft: { args: *move, contains: "moved to pool default on $(NODE_b)" }
  - expect-object: { pod: app, absent: true }
  - verify: { claim: data, ON_NODE }
  - expect-pool: { node: b, volumes: 1, promised: SMALL }
  - expect-pool: { node: a, volumes: 0 }
