# yaml-language-server: $schema=../schema.json
about: With sharedAccess, the pods of a ReadWriteMany PVC all run on its node and share it, and so do those of a ReadOnlyMany clone and of a block volume.
tags: [mount]
nodes: { a: {}, b: {} }
steps:
  - class: { name: shared, parameters: { sharedAccess: "true" } }
  - claim: { name: data, size: 8Mi, class: shared, node: a, access: ReadWriteMany }
  - claim: { name: raw, size: 8Mi, class: shared, node: a, access: ReadWriteMany, block: true }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 1Mi }
  - claim: { name: copy, size: 8Mi, class: shared, from: data, access: ReadOnlyMany }
  - expect-claim: { name: copy, phase: Bound }

  - pod: { name: one, mounts: { /data: data, /copy: copy }, devices: { /dev/raw: raw } }
  - pod: { name: two, mounts: { /data: data, /copy: { claim: copy, read-only: true } }, devices: { /dev/raw: raw } }
  - expect-pod: { name: two, node: a, within: 0 }
  - write: { pod: one, path: /data/new, size: 1Mi }
  - verify: { pod: two, path: /data/new }
  - verify: { pod: two, path: /copy/kept }
  - write: { pod: two, path: /copy/new, size: 4Ki, fails: EROFS }
  - write: { pod: one, path: /dev/raw, size: 1Mi }
  - verify: { pod: two, path: /dev/raw }
