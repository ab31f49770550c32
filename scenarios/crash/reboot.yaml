# yaml-language-server: $schema=../schema.json
about: A reboot keeps even unsynced data, and the limit.
tags: [crash, slow]
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 4Mi, sync: false }
  - reboot: { node: a }
  - verify: { claim: data, path: file }
  - write: { claim: data, path: more, size: 5Mi, fails: ENOSPC }
