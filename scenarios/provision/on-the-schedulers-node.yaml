# yaml-language-server: $schema=../schema.json
about: A volume is made on the node that the scheduler picked, whichever that is.
tags: [provision]
nodes: { a: {}, b: {} }
steps:
  - claim: { name: left, size: 8Mi }
  - claim: { name: right, size: 8Mi }
  - expect-volume: { claim: left, exists: false, on-disk: false, for: 2s }
  - pod: { name: left, node: a, mounts: { /data: left }, wait: false }
  - pod: { name: right, node: b, mounts: { /data: right } }
  - expect-claim: { name: left, phase: Bound, node: a, capacity: 8Mi }
  - expect-claim: { name: right, phase: Bound, node: b, capacity: 8Mi }
  - write: { pod: left, path: /data/file, size: 1Mi }
  - write: { pod: right, path: /data/file, size: 2Mi }
  - verify: { claim: left, path: file }
  - verify: { claim: right, path: file }
