# yaml-language-server: $schema=../schema.json
about: On a pool with no reflinks each kind is snapshotted in use by copying, with its pod paused.
tags: [snapshot, block, isolated, slow]
nodes:
  a:
    disks:
      ext4: { size: 2Gi, format: ext4 }
agent:
  pools: [{ name: default, type: filesystem, path: /mnt/ext4 }]
anchors:
  # An emulated node copies slowly.
  - &patient { maxPause: 2m }
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: dir, size: 8Mi, node: a }
  - claim: { name: raw, size: 4Mi, block: true, node: a }
  - claim: { name: own, size: 300Mi, class: isolated, node: a }
  - pod: { name: app, mounts: { /dir: dir, /own: own }, devices: { /dev/data: raw } }
  - write: { pod: app, path: /dir/file, size: 2Mi }
  - write: { pod: app, path: /dev/data, size: 4Mi }
  - write: { pod: app, path: /own/file, size: 2Mi }
  - snapshot: { name: of-dir, claim: dir, parameters: *patient }
  - snapshot: { name: of-raw, claim: raw, parameters: *patient }
  - snapshot: { name: of-own, claim: own, parameters: *patient }
  - expect-event: { kind: VolumeSnapshot, name: of-raw, reason: SnapshotTaken, contains: its pods were paused for }
  - write: { pod: app, path: /dir/file, size: 2Mi }
  - write: { pod: app, path: /dev/data, size: 4Mi }
  - write: { pod: app, path: /own/file, size: 2Mi }

  - claim: { name: dir-copy, size: 12Mi, restore: of-dir }
  - claim: { name: raw-copy, size: 8Mi, block: true, restore: of-raw }
  - claim: { name: own-copy, size: 300Mi, class: isolated, restore: of-own }
  - expect-claim: { name: dir-copy, phase: Bound, capacity: 12Mi, within: 2m }
  - expect-claim: { name: raw-copy, phase: Bound, capacity: 8Mi, within: 2m }
  - expect-claim: { name: own-copy, phase: Bound, capacity: 300Mi, within: 2m }
  - verify: { claim: dir-copy, path: file }
  - verify: { claim: raw-copy }
  - verify: { claim: own-copy, path: file }
