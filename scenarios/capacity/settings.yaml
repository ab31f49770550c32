# yaml-language-server: $schema=../schema.json
about: A pool's reserve is never allocated, its overcommit ratio applies, and a filesystem that is grown is noticed.
tags: [capacity, slow]
needs: [quotas, machines]
agent:
  pools:
    - { name: default, type: filesystem, path: /var/lib/croft, overcommit: 2 }
    - { name: small, type: filesystem, path: /mnt/small, reserve: 200Mi }
steps:
  - claim: { name: twice, size: 30Gi, node: a }
  - expect-claim: { name: twice, phase: Bound }
  - claim: { name: beyond, size: 3Gi, node: a }
  - expect-event: { claim: beyond, reason: ProvisioningFailed, contains: the largest size that fits is 1 }

  - on-node:
      node: a
      run: |
        truncate -s 500M /var/lib/small.img && mkfs.xfs -q /var/lib/small.img
        mkdir -p /mnt/small && mount -o loop,prjquota /var/lib/small.img /mnt/small
      undo: umount --lazy /mnt/small; rm -r /var/lib/small.img /mnt/small
  - expect-metric: { node: a, name: croft_pool_healthy, value: 2 }
  - class: { name: small, parameters: { pool: small } }
  - claim: { name: data, size: 100Mi, class: small, node: a }
  - expect-claim: { name: data, phase: Bound }
  # The filesystem has over 400Mi, and this needs 313Mi.
  - resize: { claim: data, size: 250Mi }
  - expect-event: { claim: data, reason: VolumeResizeFailed, contains: the largest size that fits is 1 }
  - on-node:
      node: a
      run: truncate -s 800M /var/lib/small.img && losetup -c "$(findmnt -no SOURCE /mnt/small)" && xfs_growfs /mnt/small
  - expect-metric: { node: a, name: croft_pool_size_bytes, labels: { pool: small }, value: { at-least: 700Mi } }
  - expect-claim: { name: data, capacity: 250Mi }
  - delete: { claim: data }
  - expect-volume: { claim: data, exists: false }
