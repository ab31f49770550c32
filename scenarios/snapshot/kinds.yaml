# yaml-language-server: $schema=../schema.json
about: Block and isolated volumes in use are snapshotted with no pause, and are restored larger beside their sources.
tags: [snapshot, block, isolated, slow]
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: raw, size: 8Mi, block: true }
  - claim: { name: own, size: 300Mi, class: isolated }
  - pod: { name: app, mounts: { /data: own }, devices: { /dev/data: raw } }
  - write: { pod: app, path: /dev/data, size: 8Mi }
  - write: { pod: app, path: /data/file, size: 4Mi }
  - exec: { pod: app, run: echo before >/data/unsynced }
  - snapshot: { name: of-raw, claim: raw }
  - snapshot: { name: of-own, claim: own }
  - expect-event: { kind: VolumeSnapshot, name: of-raw, reason: SnapshotTaken, contains: no pod was paused }
  - expect-event: { kind: VolumeSnapshot, name: of-own, reason: SnapshotTaken, contains: no pod was paused }
  - expect-snapshot: { name: of-raw, size: 8Mi }
  - expect-snapshot: { name: of-own, size: 300Mi }
  - write: { pod: app, path: /dev/data, size: 8Mi }
  - write: { pod: app, path: /data/file, size: 4Mi }

  - claim: { name: raw-copy, size: 12Mi, block: true, restore: of-raw }
  - claim: { name: own-copy, size: 400Mi, class: isolated, restore: of-own }
  - pod: { name: twin, mounts: { /data: own-copy }, devices: { /dev/data: raw-copy } }
  - verify: { pod: twin, path: /dev/data }
  - verify: { pod: twin, path: /data/file }
  - exec: { pod: twin, run: cat /data/unsynced, output: before }
  - exec: { pod: twin, run: blockdev --getsize64 /dev/data, output: "12582912" }
  - exec: { pod: twin, run: xfs_io -f -c 'falloc 0 280m' /data/ballast }
  - verify: { pod: app, path: /dev/data }
  - verify: { pod: app, path: /data/file }
  - expect-pod: { name: app, restarts: 0 }
