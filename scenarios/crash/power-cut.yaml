# yaml-language-server: $schema=../schema.json
about: A power cut straight after a PVC is bound or expanded keeps the volume, its limit and its synced data.
tags: [crash, quota]
steps:
  - claim: { name: grown, size: 8Mi, node: a }
  - expect-claim: { name: grown, phase: Bound }
  - write: { claim: grown, path: synced, size: 4Mi }
  - claim: { name: new, size: 8Mi, node: a }
  - expect-claim: { name: new, phase: Bound }
  # From here on, only the agent syncs anything.
  - resize: { claim: grown, size: 16Mi }
  - expect-claim: { name: grown, capacity: 16Mi }
  - write: { claim: grown, path: unsynced, size: 4Mi, sync: false }
  - power-cut: { node: a }
  - power-on: { node: a }
  - verify: { claim: grown, path: synced }
  - expect-quota: { claim: new, limit: 8Mi }
  # The unsynced file is lost, which shows that the cut was real.
  - expect-quota: { claim: grown, limit: 16Mi, inode-limit: 8192, used: 4Mi }
  - write: { claim: grown, path: more, size: 13Mi, fails: ENOSPC }
