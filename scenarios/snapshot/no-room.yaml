# yaml-language-server: $schema=../schema.json
about: A snapshot that does not fit is refused with the numbers. With one that just fits, its source and a neighbour still reach their limits.
tags: [snapshot, capacity, slow]
nodes: { a: { disk: 512Mi } }
steps:
  - claim: { name: data, size: 120Mi, node: a }
  - claim: { name: neighbour, size: 100Mi, node: a }
  - claim: { name: spare, size: 100Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - expect-claim: { name: neighbour, phase: Bound }
  - expect-claim: { name: spare, phase: Bound }
  - write: { claim: data, path: file, size: 100Mi }
  - snapshot: { name: first, claim: data, wait: false }
  - expect-event: { kind: VolumeSnapshot, name: first, reason: SnapshotCreationFailed, contains: "not enough space: the snapshot needs 112Mi, and" }
  - expect-snapshot: { name: first, ready: false, on-disk: false }
  - expect-object: { kind: VolumeSnapshot, name: first, matches: { status: { error: {} } } }

  - delete: { claim: spare }
  - expect-snapshot: { name: first, ready: true, promised: { at-least: 100Mi, at-most: 101Mi }, within: 3m }
  - expect-object: { kind: VolumeSnapshot, name: first, matches: { status: { error: null } } }
  # The snapshot shares all its blocks, and still no PVC is given their space.
  - claim: { name: late, size: 100Mi, node: a }
  - expect-event: { claim: late, reason: ProvisioningFailed, contains: not enough space }
  - delete: { claim: late }

  - write: { claim: neighbour, path: file, size: 99Mi }
  - on-node: { node: a, run: 'dd if=/dev/zero of="/var/lib/croft/volumes/$VOLUME_data/file" bs=1M count=100 conv=notrunc,fsync' }
  - write: { claim: data, path: rest, size: 19Mi }
  - verify: { claim: neighbour, path: file }
  - delete: { claim: data }
  - claim: { name: copy, size: 120Mi, restore: first }
  - expect-claim: { name: copy, phase: Bound, within: 2m }
  - verify: { claim: copy, path: file }
