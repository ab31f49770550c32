# yaml-language-server: $schema=../schema.json
about: An isolated volume is rounded up to the smallest XFS, expands while unmounted, and takes no bytesPerInode.
tags: [isolated, expand, slow]
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: data, size: 8Mi, class: isolated, node: a }
  - expect-claim: { name: data, phase: Bound, capacity: 300Mi }
  - expect-volume: { claim: data, capacity: 300Mi, loops: 0 }
  - write: { claim: data, path: kept, size: 1Mi }
  - resize: { claim: data, size: 400Mi }
  - expect-claim: { name: data, capacity: 400Mi }
  - expect-quota: { claim: data, limit: 400Mi }
  - expect-volume: { claim: data, loops: 0 }
  - verify: { claim: data, path: kept }
  - expect-output: { node: a, run: 'xfs_db -r -c sb -c "print dblocks" "/var/lib/croft/volumes/$VOLUME_data/image"', output: dblocks = 102400 }

  - class: { name: plain, parameters: { isolation: none } }
  - claim: { name: plain, size: 8Mi, class: plain, node: a }
  - expect-claim: { name: plain, phase: Bound, capacity: 8Mi }
  - class: { name: dense, parameters: { isolation: image, bytesPerInode: 4Ki } }
  - claim: { name: dense, size: 300Mi, class: dense, node: a }
  - expect-event: { claim: dense, reason: ProvisioningFailed, contains: bytesPerInode }
  - expect-volume: { claim: dense, exists: false, on-disk: false }
