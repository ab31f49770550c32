steps:
  - claim: { name: other, size: 4Mi, node: a }
  - expect-claim: { name: other, phase: Bound }
  - write: { claim: other, path: kept, size: 1Mi }
  # ARM
  - claim: { name: data, size: 8Mi, node: a }
  # CRASH
  - expect-claim: { name: data, phase: Bound, node: a, capacity: 8Mi }
  - expect-quota: { claim: data, limit: 8Mi, used: 0, inode-limit: 4096, inodes: 1, within: 0 }
  - write: { claim: data, path: new, size: 1Mi }
  - write: { claim: data, path: more, size: 8Mi, fails: ENOSPC }
  - verify: { claim: other, path: kept }
  - expect-pool: { node: a, volumes: 2, promised: 12Mi, within: 0 }
