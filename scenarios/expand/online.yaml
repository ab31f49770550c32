# yaml-language-server: $schema=../schema.json
about: A full, mounted volume expands with no restart, in bytes and inodes, and the PVC reports it.
tags: [expand, quota]
steps:
  - claim: { name: data, size: 8Mi }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/kept, size: 4Mi }
  - write: { pod: app, path: /data/more, size: 8Mi, fails: ENOSPC }
  - resize: { claim: data, size: 16Mi }
  - expect-claim: { name: data, capacity: 16Mi }
  - expect-quota: { claim: data, limit: 16Mi, inode-limit: 8192 }
  - write: { pod: app, path: /data/more, size: 8Mi }
  - verify: { pod: app, path: /data/kept }
  - expect-volume: { claim: data, capacity: 16Mi }
  - expect-event: { claim: data, reason: VolumeResizeSuccessful, count: 1 }
  - expect-object:
      claim: data
      matches: { status: { allocatedResources: { storage: 16Mi }, allocatedResourceStatuses: null, conditions: [] } }
  - expect-pod: { name: app, ready: true, restarts: 0 }
