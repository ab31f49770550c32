# yaml-language-server: $schema=../schema.json
about: A directory in use is snapshotted with a short pause, and is restored larger after its source is gone.
tags: [snapshot]
steps:
  - claim: { name: data, size: 16Mi, node: a }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/synced, size: 2Mi }
  - exec: { pod: app, run: echo before >/data/unsynced }
  - snapshot: { name: first, claim: data }
  - expect-event: { kind: VolumeSnapshot, name: first, reason: SnapshotTaken, contains: its pods were paused for }
  - expect-snapshot: { name: first, size: 16Mi, promised: { at-least: 2Mi, at-most: 3Mi } }

  - write: { pod: app, path: /data/synced, size: 2Mi }
  - exec: { pod: app, run: echo after >/data/unsynced }
  - expect-pod: { name: app, restarts: 0 }
  - delete: { pod: app }
  - delete: { claim: data }
  - expect-volume: { claim: data, exists: false, on-disk: false }

  - claim: { name: copy, size: 32Mi, restore: first }
  - expect-claim: { name: copy, phase: Bound, node: a, capacity: 32Mi }
  - delete: { kind: VolumeSnapshot, name: first }
  - expect-snapshot: { name: first, on-disk: false, within: 0 }
  - verify: { claim: copy, path: synced }
  - expect-output: { node: a, run: cat "/var/lib/croft/volumes/$VOLUME_copy/unsynced", output: before }
  - expect-quota: { claim: copy, limit: 32Mi, used: { at-least: 2Mi, at-most: 3Mi } }
