# yaml-language-server: $schema=../schema.json
about: With etcd erased and croft installed anew, a volume keeps its data and its limit, and a PV made by hand serves it.
tags: [crash, slow]
steps:
  - claim: { name: old, size: 8Mi }
  - pod: { name: app, mounts: { /data: old } }
  - write: { pod: app, path: /data/kept, size: 1Mi }
  - wipe-etcd: {}
  - expect-objects: { kind: PersistentVolume, count: 0, within: 0 }
  - install: {}
  - expect-volume: { claim: old, exists: false, on-disk: true, for: 3s }
  - claim: { name: new, size: 8Mi, volume-of: old }
  - pod: { name: app, mounts: { /data: new } }
  - verify: { pod: app, path: /data/kept }
  - expect-quota: { claim: new, limit: 8Mi }
