# yaml-language-server: $schema=../schema.json
about: A volume that no pod uses expands at once, and a later pod mounts it.
tags: [expand]
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 4Mi }
  - resize: { claim: data, size: 16Mi }
  - expect-claim: { name: data, capacity: 16Mi }
  - expect-volume: { claim: data, capacity: 16Mi }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/more, size: 8Mi }
  - verify: { pod: app, path: /data/kept }
