# yaml-language-server: $schema=../schema.json
about: A volume that was begun in one pool, and created in another while the first was missing, frees its space in the first.
tags: [pool, crash, slow]
nodes:
  a:
    disks:
      large: { size: 500Mi }
      small: { size: 400Mi }
agent:
  pools:
    - { name: large, type: filesystem, path: /mnt/large }
    - { name: small, type: filesystem, path: /mnt/small }
steps:
  - expect-metric: { node: a, name: croft_pool_healthy, value: 2 }
  - class: { name: either, parameters: { pool: "large,small" } }
  - arm-crash: { node: a, point: create-directory-synced }
  - claim: { name: data, size: 8Mi, class: either, node: a }
  - expect-output: { node: a, run: test -e /run/croft-crash/create-directory-synced.reached }
  - detach-disk: { node: a, disk: large }
  - kill-agent: { node: a, at: create-directory-synced }
  - expect-claim: { name: data, phase: Bound }
  - expect-object: { volume: data, matches: { spec: { csi: { volumeAttributes: { pool: small } } } } }
  - attach-disk: { node: a, disk: large }
  - expect-metric: { node: a, name: croft_pool_healthy, value: 2 }
  - expect-output: { node: a, run: find /mnt/large/records /mnt/large/volumes -mindepth 1, output: "" }
  - expect-output: { node: a, run: 'ls -d "/mnt/small/volumes/$VOLUME_data"' }
