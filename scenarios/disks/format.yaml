# yaml-language-server: $schema=../schema.json
about: A pattern's blank disks are formatted and shared by one class, a disk that is plugged in later joins them, and all others are left alone with a reason.
tags: [disks, pool]
nodes:
  a:
    disks:
      one: { size: 500Mi, format: raw, path: /dev/disk/by-id/lab-one }
      late: { size: 400Mi, format: raw, path: /dev/disk/by-id/lab-late }
      swap: { size: 400Mi, format: raw, path: /dev/disk/by-id/lab-swap }
      unnamed: { size: 400Mi, format: raw, path: /dev/disk/by-id/other }
# Without discovery, the agent's container has a /dev of its own.
agent: { discovery: null }
steps:
  - detach-disk: { node: a, disk: late }
  - on-node: { node: a, run: mkswap /dev/disk/by-id/lab-swap }
  - on-host:
      run: kubectl-croft disks --node "$NODE_a" --devices '/dev/disk/by-id/lab-*' | awk '/by-id/ { print $6, $4 }' | sort
      output: "/dev/disk/by-id/lab-one Format\n/dev/disk/by-id/lab-swap Skip\n/dev/disk/by-id/other Blank"
  - on-node: { node: a, run: cmp -n 1048576 /dev/disk/by-id/lab-one /dev/zero }

  - install:
      values:
        pools:
          - { name: default, type: filesystem, path: /var/lib/croft }
          - { name: disks, type: device, path: /mnt/croft, devices: [/dev/disk/by-id/lab-*] }
  - expect-event: { node: a, reason: DiskFormatted, contains: /dev/disk/by-id/lab-one }
  - class: { name: disks, parameters: { pool: disks } }
  - claim: { name: first, size: 200Mi, class: disks, node: a }
  - expect-claim: { name: first, phase: Bound }
  - expect-quota: { claim: first, limit: 200Mi, within: 0 }
  - on-node: { node: a, run: 'xfs_info /mnt/croft/????????', contains: reflink=1 }

  - attach-disk: { node: a, disk: late }
  - expect-metric: { node: a, name: croft_pool_healthy, value: 3 }
  # The first disk has no room for this.
  - claim: { name: second, size: 200Mi, class: disks, node: a }
  - expect-claim: { name: second, phase: Bound }
  - expect-pool: { node: a, pool: disks, volumes: 2, promised: 400Mi, within: 0 }
  - expect-event: { node: a, reason: DiskSkipped, contains: "lab-swap is left alone: it holds swap" }
  - on-node: { node: a, run: 'cmp -n 1048576 /dev/disk/by-id/other /dev/zero && blkid -p -s TYPE -o value /dev/disk/by-id/lab-swap', output: swap }
