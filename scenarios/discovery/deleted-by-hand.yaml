# yaml-language-server: $schema=../schema.json
about: A used disk whose PV is deleted by hand is cleaned if the PV was Released under Delete, and otherwise left untouched and unpublished.
tags: [discovery]
nodes:
  a:
    disks:
      dir: { size: 320Mi, path: /mnt/disks/dir }
      raw: { size: 32Mi, format: raw, path: /mnt/disks/raw }
steps:
  - expect-object: { kind: PersistentVolume, name: $(DISK_dir), matches: { status: { phase: Available } } }
  - claim: { name: one, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_dir) } }
  - expect-claim: { name: one, phase: Bound }
  - write: { claim: one, path: secret, size: 1Mi }
  - delete: { volume: one, wait: false }
  - delete: { claim: one }
  - expect-volume: { claim: one, phase: Available }
  - on-node: { node: a, run: ls -A /mnt/disks/dir, output: "" }

  - claim: { name: kept, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_dir) } }
  - claim: { name: unseen, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_raw) } }
  - expect-claim: { name: kept, phase: Bound }
  - expect-claim: { name: unseen, phase: Bound }
  - write: { claim: kept, path: secret, size: 1Mi }
  - on-node: { node: a, run: echo secret | dd of=/mnt/disks/raw bs=1M seek=15 conv=fsync }
  - patch: { volume: kept, merge: { spec: { persistentVolumeReclaimPolicy: Retain } } }
  - delete: { claim: kept }
  - delete: { volume: kept }
  - expect-event: { node: a, reason: DiskWithheld, contains: "/mnt/disks/dir is withheld: it holds files" }
  - stop-agent: { node: a }
  - delete: { claim: unseen }
  - delete: { volume: unseen }
  - start-agent: { node: a }
  - expect-event: { node: a, reason: DiskWithheld, contains: "/mnt/disks/raw is withheld: it holds data" }
  - expect-volume: { claim: unseen, exists: false }
  - expect-volume: { claim: kept, exists: false }
  - verify: { claim: kept, path: secret }

  # The administrator decides.
  - on-node:
      node: a
      run: grep -q secret /mnt/disks/raw && rm /mnt/disks/dir/secret && dd if=/dev/zero of=/mnt/disks/raw bs=1M seek=15 count=1 conv=fsync
  - expect-volume: { claim: kept, phase: Available }
  - expect-volume: { claim: unseen, phase: Available }
