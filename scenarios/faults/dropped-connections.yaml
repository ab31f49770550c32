# yaml-language-server: $schema=../schema.json
about: An agent whose API connections are silently dropped misses a new PVC, and provisions it once it has new connections.
tags: [lab, crash]
steps:
  - claim: { name: before, size: 8Mi, node: a }
  - expect-claim: { name: before, phase: Bound }
  - drop-connections: { node: a }
  - claim: { name: data, size: 8Mi, node: a }
  - expect-volume: { claim: data, on-disk: false, for: 4s }
  - kill-agent: { node: a }
  - expect-claim: { name: data, phase: Bound }
