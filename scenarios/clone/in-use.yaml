# yaml-language-server: $schema=../schema.json
about: Block and isolated volumes are cloned while in use, and the clones are used and expanded beside their sources.
tags: [clone, block, isolated, slow]
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: raw, size: 8Mi, block: true }
  - claim: { name: own, size: 300Mi, class: isolated }
  - pod: { name: app, mounts: { /data: own }, devices: { /dev/data: raw } }
  - write: { pod: app, path: /dev/data, size: 8Mi }
  - write: { pod: app, path: /data/file, size: 4Mi }
  - claim: { name: raw-copy, size: 8Mi, block: true, from: raw }
  - claim: { name: own-copy, size: 300Mi, class: isolated, from: own }
  - expect-claim: { name: raw-copy, phase: Bound }
  - expect-claim: { name: own-copy, phase: Bound }
  - pod: { name: twin, mounts: { /data: own-copy }, devices: { /dev/data: raw-copy }, wait: false }

  - write: { pod: app, path: /dev/data, size: 8Mi }
  - write: { pod: app, path: /data/file, size: 4Mi }
  - verify: { pod: twin, path: /dev/data }
  - verify: { pod: twin, path: /data/file }
  - resize: { claim: own-copy, size: 400Mi }
  - expect-claim: { name: own-copy, capacity: 400Mi }
  - exec: { pod: twin, run: rm /data/file && xfs_io -f -c 'falloc 0 256m' /data/ballast }
  - verify: { pod: app, path: /dev/data }
  - verify: { pod: app, path: /data/file }
  - expect-pod: { name: app, restarts: 0 }
