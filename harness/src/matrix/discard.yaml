steps:
  - claim: { name: data, size: 4Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 1Mi }
  - snapshot: { name: first, claim: data }
  - snapshot: { name: second, claim: data }
  # ARM
  - delete: { kind: VolumeSnapshot, name: first, wait: false }
  # CRASH
  - expect-object: { kind: VolumeSnapshot, name: first, absent: true }
  - expect-snapshot: { name: first, on-disk: false, within: 0 }
  - verify: { claim: data, path: kept }
  - claim: { name: copy, size: 4Mi, restore: second }
  - expect-claim: { name: copy, phase: Bound }
  - verify: { claim: copy, path: kept }
