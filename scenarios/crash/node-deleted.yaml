# yaml-language-server: $schema=../schema.json
about: Deleting a Node deletes no data, and its volumes serve again when it registers anew.
tags: [crash, reclaim]
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }
  - delete-node: { node: a }
  - expect-volume: { claim: data, phase: Bound, on-disk: true, for: 3s }
  - register-node: { node: a }
  - pod: { name: app, mounts: { /data: data } }
  - verify: { pod: app, path: /data/file }
