# yaml-language-server: $schema=../schema.json
about: A clone's pod ends up on the source's node with no pinning, even when another node was selected.
tags: [clone, slow]
nodes: { a: {}, b: {} }
steps:
  - claim: { name: on-a, size: 8Mi, node: a }
  - claim: { name: on-b, size: 8Mi, node: b }
  - expect-claim: { name: on-a, phase: Bound }
  - expect-claim: { name: on-b, phase: Bound }
  - write: { claim: on-a, path: file, size: 1Mi }
  - write: { claim: on-b, path: file, size: 1Mi }

  - claim: { name: of-a, size: 8Mi, from: on-a }
  - pod: { name: first, mounts: { /data: of-a }, wait: false }
  - claim: { name: of-b, size: 8Mi, from: on-b }
  - pod: { name: second, mounts: { /data: of-b }, wait: false }
  - claim: { name: astray, size: 8Mi, from: on-a, node: b }
  - pod: { name: third, mounts: { /data: astray }, wait: false }
  - expect-pod: { name: first, node: a, ready: true, within: 2m }
  - expect-pod: { name: second, node: b, ready: true, within: 2m }
  - expect-pod: { name: third, node: a, ready: true, within: 2m }
  - verify: { pod: first, path: /data/file }
  - verify: { pod: second, path: /data/file }
  - verify: { pod: third, path: /data/file }
