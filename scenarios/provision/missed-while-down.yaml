# yaml-language-server: $schema=../schema.json
about: PVCs that were created, resized or deleted while the agent was stopped are picked up, and pods keep their mounts.
tags: [provision, expand, reclaim]
steps:
  - claim: { name: grown, size: 8Mi }
  - claim: { name: gone, size: 8Mi, node: a }
  - pod: { name: app, mounts: { /data: grown } }
  - expect-claim: { name: gone, phase: Bound }
  - stop-agent: { node: a }
  - write: { pod: app, path: /data/file, size: 1Mi }
  - claim: { name: new, size: 8Mi, node: a }
  - resize: { claim: grown, size: 16Mi }
  - delete: { claim: gone }
  - expect-volume: { claim: gone, phase: Released, on-disk: true }
  - expect-claim: { name: grown, capacity: 8Mi, for: 1s }
  - start-agent: { node: a }
  - expect-claim: { name: new, phase: Bound }
  - expect-claim: { name: grown, capacity: 16Mi }
  - expect-volume: { claim: gone, exists: false, on-disk: false }
  - verify: { claim: grown, path: file }
