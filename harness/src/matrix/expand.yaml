steps:
  - claim: { name: data, size: 4Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 2Mi }
  # ARM
  - resize: { claim: data, size: 8Mi }
  # CRASH
  - expect-claim: { name: data, capacity: 8Mi }
  - expect-volume: { claim: data, capacity: 8Mi, within: 0 }
  - expect-quota: { claim: data, limit: 8Mi, used: 2Mi, inode-limit: 4096, within: 0 }
  - verify: { claim: data, path: kept }
  - write: { claim: data, path: new, size: 4Mi }
  - write: { claim: data, path: more, size: 3Mi, fails: ENOSPC }
