# yaml-language-server: $schema=../schema.json
about: A snapshot that would pause for longer than maxPause waits and says why. With 0s it waits for an unmount, as a clone does by default.
tags: [snapshot, clone, slow]
steps:
  - class: { name: pausing, parameters: { maxPause: 5s } }
  - claim: { name: data, size: 16Mi, node: a }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/file, size: 1Mi }
  - exec: { pod: app, run: "cd /data && touch $(seq 300)" }

  - snapshot: { name: never, claim: data, parameters: { maxPause: 0s }, wait: false }
  - snapshot: { name: hasty, claim: data, parameters: { maxPause: 1ms }, wait: false }
  - expect-event: { kind: VolumeSnapshot, name: never, reason: SnapshotWaiting, contains: waits until its source is unmounted }
  - expect-event: { kind: VolumeSnapshot, name: hasty, reason: SnapshotWaiting, contains: took longer than maxPause }
  # Velero would fail the backup on an error.
  - expect-object: { kind: VolumeSnapshotContent, name: $(CONTENT_hasty), matches: { status: { error: null, snapshotHandle: null, creationTime: null } } }
  - exec: { pod: app, run: touch /data/still-running }

  - claim: { name: waiting, size: 16Mi, from: data }
  - claim: { name: live, size: 16Mi, class: pausing, from: data }
  - expect-event: { claim: waiting, reason: ProvisioningFailed, contains: waits until its source is unmounted }
  - expect-claim: { name: live, phase: Bound }
  - verify: { claim: live, path: file }
  - expect-pod: { name: app, restarts: 0 }

  - delete: { pod: app }
  - expect-snapshot: { name: never, ready: true, within: 2m }
  - expect-snapshot: { name: hasty, ready: true, within: 3m }
  - claim: { name: copy, size: 16Mi, restore: hasty }
  - expect-claim: { name: copy, phase: Bound }
  - verify: { claim: copy, path: file }
