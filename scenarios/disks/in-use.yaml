# yaml-language-server: $schema=../schema.json
about: A blank disk is not formatted while something uses it, if it has partitions or encrypted data, if static discovery has it, or if it is a tenant's block volume.
tags: [disks, discovery, slow]
nodes:
  a:
    disks:
      open: { size: 400Mi, format: raw, path: /dev/disk/by-id/lab-open }
      mapped: { size: 400Mi, format: raw, path: /dev/disk/by-id/lab-mapped }
      table: { size: 400Mi, format: raw, path: /dev/disk/by-id/lab-table }
      static: { size: 400Mi, format: raw, path: /mnt/blocks/static }
      cipher: { size: 400Mi, format: raw, path: /dev/disk/by-id/lab-cipher }
      small: { size: 64Mi, format: raw, path: /dev/disk/by-id/lab-small }
agent: { logFormat: text }
steps:
  - claim: { name: tenant, size: 400Mi, block: true, node: a }
  - pod: { name: app, devices: { /dev/data: tenant } }
  - on-node:
      node: a
      run: |
        setsid tail -f /dev/null 3</dev/disk/by-id/lab-open >/dev/null 2>&1 </dev/null &
        echo $! >/run/opener
        dd if=/dev/urandom of=/dev/disk/by-id/lab-cipher bs=64k count=1 conv=fsync
        modprobe dm_mod
        dmsetup create --noudevsync held --table "0 1024 linear $(realpath /dev/disk/by-id/lab-mapped) 0"
        # An MBR with one partition of the type Linux, from sector 2048.
        printf '\0\0\0\0\203\0\0\0\0\10\0\0\0\0\14\0' | dd of=/dev/disk/by-id/lab-table bs=1 seek=446
        printf '\125\252' | dd of=/dev/disk/by-id/lab-table bs=1 seek=510 conv=fsync
        blockdev --rereadpt /dev/disk/by-id/lab-table
      undo: |
        [ ! -e /run/opener ] || kill "$(cat /run/opener)"
        rm -f /run/opener
        dmsetup remove --noudevsync held
  # These patterns also name the system disk, the default pool's disk and every loop device.
  - install:
      values:
        pools:
          - { name: default, type: filesystem, path: /var/lib/croft }
          - { name: all, type: device, path: /mnt/croft, devices: [/dev/vd*, /dev/loop*], nodeSelector: { lab: disks } }
  - patch: { node: a, merge: { metadata: { labels: { lab: disks } } } }
  - expect-event: { node: a, reason: DiskSkipped, contains: the process tail has it open }
  - expect-event: { node: a, reason: DiskSkipped, contains: "lab-mapped is left alone: dm-" }
  - expect-event: { node: a, reason: DiskSkipped, contains: "lab-table is left alone: it has partitions" }
  - expect-event: { node: a, reason: DiskSkipped, contains: it is one of static discovery's }
  - expect-event: { node: a, reason: DiskSkipped, contains: its data looks encrypted }
  - expect-event: { node: a, reason: DiskSkipped, contains: it is smaller than 320Mi }
  - croft: { args: [disks, --node, $(NODE_a)], contains: it is mounted at /var/lib/croft, lacks: [Format, loop] }
  - expect-metric: { node: a, name: croft_pool_healthy, value: 1, for: 6s }
  - exec: { pod: app, run: cmp -n 1048576 /dev/data /dev/zero }

  - on-node: { node: a, run: 'kill "$(cat /run/opener)" && rm /run/opener' }
  - expect-event: { node: a, reason: DiskFormatted, contains: lab-open }
  - expect-metric: { node: a, name: croft_pool_healthy, value: 2 }
