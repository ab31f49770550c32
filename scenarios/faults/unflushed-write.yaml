# yaml-language-server: $schema=../schema.json
about: A power cut loses a write that the disk has acknowledged but not flushed, and keeps one that it has flushed.
tags: [lab, slow]
nodes:
  a:
    disks:
      raw: { size: 16Mi, format: raw, path: /dev/volatile }
steps:
  # Direct I/O goes past the node's page cache, so both writes reach the disk.
  - on-node:
      node: a
      run: |
        xfs_io -d -c 'pwrite -S 0x66 0 4k' -c fsync -c 'pwrite -S 0x75 1m 4k' /dev/volatile >/dev/null
        dd if=/dev/volatile bs=4k skip=256 count=1 iflag=direct status=none | head -c 3
      output: uuu
  - power-cut: { node: a }
  - power-on: { node: a }
  - on-node: { node: a, run: head -c 3 /dev/volatile, output: fff }
  - on-node: { node: a, run: cmp -i 1048576 -n 4096 /dev/volatile /dev/zero }
