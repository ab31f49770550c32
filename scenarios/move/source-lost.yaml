# yaml-language-server: $schema=../schema.json
about: If the source dies once the copy is whole, an abort refuses to erase that copy, and the move finishes without the source. The original stays fenced when its node returns.
tags: [move, crash, slow]
nodes: { a: {}, b: {} }
anchors:
  - &move [move, data, --to, $(NODE_b), --keep, 0s, --yes]
  - &abort [move, data, --abort, --yes]
steps:
  - claim: { name: data, size: 16Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 4Mi }
  - arm-crash: { node: b, point: activate-begun }
  - start-croft: { args: *move }
  - kill-agent: { node: b, at: activate-begun }
  - end-croft: { kill: true }

  - power-cut: { node: a }
  - delete-node: { node: a }
  - croft: { args: *abort, status: 1, contains: it may be all that is left }
  - croft: { args: *move, contains: [moved to pool, does not answer] }
  - verify: { claim: data, path: kept }

  - power-on: { node: a }
  - register-node: { node: a }
  - expect-croft: { args: *abort, status: 1, contains: has taken over }
  - croft: { args: [purge, $(VOLUME_data), --node, $(NODE_a), --yes] }
  - expect-pool: { node: a, volumes: 0 }
  - expect-claim: { name: data, phase: Bound, node: b }
  - verify: { claim: data, path: kept }
