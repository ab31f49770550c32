# yaml-language-server: $schema=../schema.json
about: A disk that cannot be cleaned holds up no other, and is still cleaned first after losing its PV, a kill and a power cut.
tags: [discovery, crash, slow]
nodes:
  a:
    disks:
      stuck: { size: 320Mi, path: /mnt/disks/stuck }
      raw: { size: 32Mi, format: raw, path: /mnt/disks/raw }
steps:
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), matches: { status: { phase: Available } } }
  - claim: { name: stuck, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_stuck) } }
  - claim: { name: other, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_raw) } }
  - expect-claim: { name: stuck, phase: Bound }
  - expect-claim: { name: other, phase: Bound }
  # Cleaning stops at a mount, and this one lasts until the power cut.
  - on-node:
      node: a
      run: cd /mnt/disks/stuck && mkdir inner && echo secret >inner/secret && sync && mount -t tmpfs none inner
      undo: umount /mnt/disks/stuck/inner || true
  - delete: { claim: stuck }
  - expect-event: { volume: stuck, reason: VolumeFailedDelete, contains: something is mounted }
  - delete: { claim: other }
  - expect-volume: { claim: other, phase: Available }
  - delete: { volume: stuck }
  - kill-agent: { node: a }
  - expect-volume: { claim: stuck, exists: false, for: 3s }
  - power-cut: { node: a }
  - power-on: { node: a }
  - expect-volume: { claim: stuck, phase: Available }
  - on-node: { node: a, run: ls -A /mnt/disks/stuck, output: "" }
