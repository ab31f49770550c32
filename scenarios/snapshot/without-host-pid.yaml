# yaml-language-server: $schema=../schema.json
about: Without hostPID no watchdog could outlive the agent, so no pod is paused, and the snapshot waits for an unmount.
tags: [snapshot, slow]
agent: { hostPID: false }
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - pod: { name: app, mounts: { /data: data } }
  - snapshot: { name: first, claim: data, wait: false }
  - expect-event: { kind: VolumeSnapshot, name: first, reason: SnapshotWaiting, contains: the agent runs without hostPID }
  - delete: { pod: app }
  - expect-snapshot: { name: first, ready: true, within: 2m }
  - expect-event: { kind: VolumeSnapshot, name: first, reason: SnapshotTaken, contains: no pod was paused }
