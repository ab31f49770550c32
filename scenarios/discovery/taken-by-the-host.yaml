# yaml-language-server: $schema=../schema.json
about: A device that the host formats, at either end, is withdrawn, and a partition of a used device is withheld until it is blank.
tags: [discovery, slow]
nodes:
  a:
    disks:
      raw: { size: 64Mi, format: raw, path: /mnt/disks/raw }
steps:
  - expect-object: &offered { kind: PersistentVolume, name: $(DISK_raw), matches: { status: { phase: Available } } }
  - on-node: { node: a, run: mkfs.ext4 -q /mnt/disks/raw }
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), absent: true }
  - expect-event: { node: a, reason: DiskWithheld, contains: "raw is withheld: it holds ext4" }
  - on-node: &zero { node: a, run: dd if=/dev/zero of=/mnt/disks/raw bs=1M count=64 conv=fsync }
  - expect-object: *offered

  # The last label of a ZFS member, which leaves the start of the device as it was.
  - on-node: &zfs
      node: a
      run: |
        pair() { printf '\0\0\0\44\0\0\0\44\0\0\0%b\0\0\0\10\0\0\0\1\0\0\0\0\0\0\0\1' "$1"; }
        {
          printf '\1\1\0\0\0\0\0\0\0\0\0\1'
          pair '\07version\0'; pair '\05state\0\0\0'; pair '\03txg\0' | tr '\44' '\40'; pair '\04guid' | tr '\44' '\40'
        } | dd of=/mnt/disks/raw bs=1K seek=$((65536 - 256 + 16)) iflag=fullblock conv=fsync
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), absent: true }
  - expect-event: { node: a, reason: DiskWithheld, contains: "raw is withheld: it holds ZFS" }
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), absent: true, for: 2s }
  - on-node: { node: a, run: wipefs -a /mnt/disks/raw }
  - expect-object: *offered

  # Swap with 64K pages, and then ZFS as well.
  - on-node: { node: a, run: mkswap -p 65536 /mnt/disks/raw }
  - expect-event: { node: a, reason: DiskWithheld, contains: "raw is withheld: it holds swap" }
  - on-node: *zfs
  - expect-event: { node: a, reason: DiskWithheld, contains: "raw is withheld: blkid found conflicting signatures" }
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), absent: true }
  - on-node: *zero
  - expect-object: *offered

  - claim: { name: data, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_raw) } }
  - expect-claim: { name: data, phase: Bound }
  - on-node: { node: a, run: echo secret | dd of=/mnt/disks/raw bs=1M seek=15 conv=fsync }
  - patch: { volume: data, merge: { spec: { persistentVolumeReclaimPolicy: Retain } } }
  - delete: { claim: data }
  - delete: { volume: data }
  - on-node:
      node: a
      run: |
        device=$(readlink -f /mnt/disks/raw)
        # One partition of 24Mi, from the first mebibyte on.
        printf '\203\0\0\0\0\10\0\0\0\300\0\0' | dd of="$device" bs=1 seek=450
        printf '\125\252' | dd of="$device" bs=1 seek=510 conv=fsync
        blockdev --rereadpt "$device" && ln -sf "${device}1" /mnt/disks/raw
  - expect-event: { node: a, reason: DiskWithheld, contains: "raw is withheld: it holds data from the time of the PV" }
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), absent: true, for: 2s }
  - on-node: { node: a, run: dd if=/dev/zero of=/mnt/disks/raw bs=1M count=24 conv=fsync }
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), matches: { spec: { capacity: { storage: 24Mi } } } }
