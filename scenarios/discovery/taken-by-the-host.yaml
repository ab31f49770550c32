# yaml-language-server: $schema=../schema.json
about: A device that the host formats is withdrawn, and a partition of a used device is withheld until it is blank.
tags: [discovery, slow]
nodes:
  a:
    disks:
      raw: { size: 32Mi, format: raw, path: /mnt/disks/raw }
steps:
  - expect-object: &offered { kind: PersistentVolume, name: $(DISK_raw), matches: { status: { phase: Available } } }
  - on-node: { node: a, run: mkfs.ext4 -q /mnt/disks/raw }
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), absent: true }
  - expect-event: { node: a, reason: DiskWithheld, contains: "raw is withheld: it holds ext4" }
  - on-node: { node: a, run: dd if=/dev/zero of=/mnt/disks/raw bs=1M count=32 conv=fsync }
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
