# yaml-language-server: $schema=../schema.json
about: A disk that is moved to another node serves its PVCs there, and replace-pool cannot delete them by mistake meanwhile.
tags: [operate, pool, slow]
nodes: { a: { disk: 1Gi }, b: { disk: 1Gi } }
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }
  - attach-disk: { node: b, disk: pool, from: a }
  - expect-croft: { args: [recover, --dry-run], status: 1, contains: replace-pool $(NODE_b) default }
  - croft: { args: [replace-pool, $(NODE_a), default, --yes], status: 1, contains: is on $(NODE_b) }
  - croft: { args: [replace-pool, $(NODE_b), default, --yes], contains: accepted the disk }
  - croft: { args: [volumes], contains: Moved }

  - croft: { args: [recover, --yes], interrupt-at: removed the old PV }
  - croft: { args: [recover, --yes] }
  - expect-claim: { name: data, phase: Bound, node: b }
  - expect-volume: { claim: data, reclaim: Delete }
  - pod: { name: app, mounts: { /data: data } }
  - expect-pod: { name: app, node: b }
  - verify: { pod: app, path: /data/file }
  - resize: { claim: data, size: 16Mi }
  - expect-claim: { name: data, capacity: 16Mi }
