# yaml-language-server: $schema=../schema.json
about: When a PV's capacity is raised by hand, kubelet's NodeExpandVolume call raises the limit.
tags: [expand, quota]
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - patch: { volume: data, merge: { spec: { capacity: { storage: 16Mi } } } }
  - pod: { name: app, mounts: { /data: data } }
  - expect-event: { pod: app, reason: FileSystemResizeSuccessful }
  - expect-quota: { claim: data, limit: 16Mi, inode-limit: 8192 }
  - expect-claim: { name: data, capacity: 16Mi }
