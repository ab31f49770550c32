# yaml-language-server: $schema=../schema.json
about: Neither a discard nor a punched hole costs a block volume its preallocated space.
tags: [block, quota, slow]
steps:
  - claim: { name: data, size: 8Mi, block: true }
  - pod: { name: app, devices: { /dev/data: data } }
  - write: { pod: app, path: /dev/data, size: 8Mi }
  - exec: { pod: app, run: blkdiscard /dev/data, status: 1, contains: not supported }
  - expect-quota: { claim: data, limit: 8Mi, used: { at-least: 8Mi }, within: 0 }
  - verify: { pod: app, path: /dev/data }

  # This kernel refuses a pod's hole punch too. An older kernel passes it on to the backing file.
  - exec: { pod: app, run: xfs_io -c 'fpunch 0 8m' /dev/data, status: 1, contains: not supported }
  - on-node: { node: a, run: xfs_io -c 'fpunch 0 8m' "/var/lib/croft/volumes/$VOLUME_data/image" }
  - expect-quota: { claim: data, limit: 8Mi, used: { at-least: 8Mi }, within: 30s }
  - exec: { pod: app, run: head -c 8388608 /dev/zero | cmp - /dev/data }
