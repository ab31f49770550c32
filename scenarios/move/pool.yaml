# yaml-language-server: $schema=../schema.json
about: A volume moves to another pool of its node. Its original is kept for the stated time, and then expires.
tags: [move, slow]
nodes:
  a:
    disks: { fast: { size: 512Mi } }
agent:
  pools:
    - { name: default, type: filesystem, path: /var/lib/croft }
    - { name: fast, type: filesystem, path: /mnt/fast }
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - claim: { name: large, size: 600Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - expect-claim: { name: large, phase: Bound }
  - write: { claim: data, path: kept, size: 2Mi }
  - croft: { args: [move, large, --pool, fast, --yes], status: 1, contains: "the volume needs" }
  - croft: { args: [move, data, --pool, slow, --yes], status: 1, contains: "name one of default, fast" }

  - croft: { args: [move, data, --pool, fast, --keep, 30s, --yes], contains: the original is kept on $(NODE_a) for 30s }
  - expect-pool: { node: a, pool: fast, volumes: 1, promised: 8Mi, within: 0 }
  - expect-pool: { node: a, pool: default, volumes: 2, within: 0 }
  - croft: { args: [volumes], contains: Deleted }
  - pod: { name: app, mounts: { /data: data } }
  - verify: { pod: app, path: /data/kept }
  - write: { pod: app, path: /data/over, size: 8Mi, fails: ENOSPC }
  - expect-pool: { node: a, pool: default, volumes: 1, within: 2m }
  - verify: { pod: app, path: /data/kept }
