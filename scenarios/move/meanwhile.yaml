# yaml-language-server: $schema=../schema.json
about: A move copes with a PVC that is expanded or deleted while it copies, and with a second run of itself.
tags: [move, slow]
nodes: { a: {}, b: {} }
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 4Mi }

  - start-croft: { args: [move, data, --to, $(NODE_b), --keep, 0s, --bandwidth, 192Ki, --yes], until: " left" }
  - resize: { claim: data, size: 32Mi }
  - expect-claim: { name: data, capacity: 32Mi, node: a }
  - end-croft: { contains: moved to pool }
  - expect-volume: { claim: data, capacity: 32Mi, within: 0 }
  - expect-quota: { claim: data, limit: 32Mi, within: 0 }
  - verify: { claim: data, path: kept }

  # The two runs take the connection from each other, so either may fail. A third then finishes.
  - start-croft: { args: [move, data, --to, $(NODE_a), --keep, 0s, --bandwidth, 64Ki, --yes], until: " left" }
  - on-host: { run: 'kubectl-croft move data --to "$NODE_a" --yes || true', contains: finish moving claim }
  - end-croft: { kill: true }
  - croft: { args: [move, data, --to, $(NODE_a), --yes] }
  - expect-claim: { name: data, phase: Bound, node: a, within: 0 }
  - verify: { claim: data, path: kept }
  - expect-pool: { node: b, volumes: 0, within: 0 }

  - start-croft: { args: [move, data, --to, $(NODE_b), --bandwidth, 256Ki, --yes], until: " left" }
  - delete: { claim: data }
  - end-croft: { status: 1, contains: has been deleted }
  - croft: { args: [move, data, --abort, --yes], contains: aborted the move }
  - expect-pool: { node: b, volumes: 0, within: 0 }
