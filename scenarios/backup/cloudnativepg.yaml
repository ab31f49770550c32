# yaml-language-server: $schema=../schema.json
about: A replay of CloudNativePG's online backup of an instance's data and WAL volumes, and of a recovery from both snapshots.
tags: [snapshot, backup, slow]
nodes: { a: {}, b: {} }
steps:
  - claim: { name: db-1, size: 16Mi, node: b }
  - claim: { name: db-1-wal, size: 8Mi, node: b }
  - pod: { name: db-1, user: 26, fs-group: 26, mounts: { /data: db-1, /wal: db-1-wal } }
  - write: { pod: db-1, path: /data/table, size: 2Mi }
  - write: { pod: db-1, path: /wal/segment, size: 1Mi }

  # Both snapshots are asked for at once, and both pause the same pod.
  - snapshot: { name: backup, claim: db-1, wait: false }
  - snapshot: { name: backup-wal, claim: db-1-wal, wait: false }
  # The operator leaves backup mode as soon as both have a time.
  - expect-snapshot: { name: backup, ready: true, size: 16Mi }
  - expect-snapshot: { name: backup-wal, ready: true, size: 8Mi }
  - expect-objects: { kind: VolumeSnapshot, matches: { status: { creationTime: null } }, count: 0, within: 0 }
  - write: { pod: db-1, path: /data/table, size: 2Mi }
  - write: { pod: db-1, path: /wal/segment, size: 1Mi }
  - patch: { kind: VolumeSnapshot, name: backup, merge: { metadata: { annotations: { cnpg.io/backupLabelFile: c2F2ZWQ= } } } }

  # Recovery runs in a Job, and then the instance starts. Neither is pinned to a node.
  - claim: { name: new-1, size: 16Mi, restore: backup }
  - claim: { name: new-1-wal, size: 8Mi, restore: backup-wal }
  - pod: { name: recovery, user: 26, fs-group: 26, mounts: { /data: new-1, /wal: new-1-wal } }
  - exec: { pod: recovery, run: touch /data/backup_label && stat -c %u /data/table, output: "26" }
  - delete: { pod: recovery }
  - pod: { name: new-1, user: 26, fs-group: 26, mounts: { /data: new-1, /wal: new-1-wal } }
  - expect-pod: { name: new-1, node: b }
  - verify: { pod: new-1, path: /data/table }
  - verify: { pod: new-1, path: /wal/segment }
  - expect-pod: { name: db-1, restarts: 0 }
