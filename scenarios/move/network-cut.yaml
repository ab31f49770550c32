# yaml-language-server: $schema=../schema.json
about: A move whose target is cut off fails by itself and says how to go on. The same command then finishes it.
tags: [move, crash, slow]
nodes: { a: {}, b: {} }
steps:
  - claim: { name: data, size: 16Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 8Mi }
  - start-croft: { args: [move, data, --to, $(NODE_b), --keep, 0s, --bandwidth, 256Ki, --yes], until: " left" }
  - cut-network: { node: b }
  - end-croft: { status: 1, contains: [No data was lost, kubectl croft move -n $(NAMESPACE) data --to] }
  - restore-network: { node: b }
  - expect-agent: { node: b, ready: true, within: 3m }
  - write: { claim: data, path: later, size: 1Mi }
  - croft: { args: [move, data, --to, $(NODE_b), --yes], contains: moved to pool }
  - verify: { claim: data, path: kept }
  - verify: { claim: data, path: later }
  - expect-pool: { node: a, volumes: 0, within: 0 }
