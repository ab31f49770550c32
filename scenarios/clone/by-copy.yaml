# yaml-language-server: $schema=../schema.json
about: On a pool with no reflinks each kind is cloned by copying, once its source is out of use.
tags: [clone, block, isolated, slow]
nodes:
  a:
    disks:
      ext4: { size: 1Gi, format: ext4 }
agent:
  pools: [{ name: default, type: filesystem, path: /mnt/ext4 }]
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: dir, size: 8Mi, node: a }
  - claim: { name: raw, size: 4Mi, block: true, node: a }
  - claim: { name: own, size: 300Mi, class: isolated, node: a }
  - pod: { name: app, mounts: { /dir: dir, /own: own }, devices: { /dev/data: raw } }
  - write: { pod: app, path: /dir/file, size: 2Mi }
  - write: { pod: app, path: /dev/data, size: 4Mi }
  - write: { pod: app, path: /own/file, size: 2Mi }

  - claim: { name: dir-copy, size: 12Mi, from: dir }
  - claim: { name: raw-copy, size: 8Mi, block: true, from: raw }
  - claim: { name: own-copy, size: 300Mi, class: isolated, from: own }
  - expect-event: { claim: raw-copy, reason: ProvisioningFailed, contains: waits until its source is unmounted }
  - expect-event: { claim: own-copy, reason: ProvisioningFailed, contains: waits until its source is unmounted }
  - delete: { pod: app }
  - expect-claim: { name: dir-copy, phase: Bound, capacity: 12Mi, within: 2m }
  - expect-claim: { name: raw-copy, phase: Bound, capacity: 8Mi, within: 2m }
  - expect-claim: { name: own-copy, phase: Bound, capacity: 300Mi, within: 2m }
  - verify: { claim: dir-copy, path: file }
  - verify: { claim: raw-copy }
  - verify: { claim: own-copy, path: file }
  - expect-quota: { claim: dir-copy, limit: 12Mi, used: { at-least: 2Mi, at-most: 3Mi } }
  - expect-quota: { claim: raw-copy, limit: 8Mi, used: { at-least: 8Mi } }
  - expect-quota: { claim: own-copy, limit: 300Mi, used: { at-least: 300Mi } }
