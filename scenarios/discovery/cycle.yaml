# yaml-language-server: $schema=../schema.json
about: A directory, a raw device and a formatted device are each published, cleaned once Released, and blank for the next tenant.
tags: [discovery]
nodes:
  a:
    disks:
      dir: { size: 320Mi, path: /mnt/disks/dir }
      formatted: { size: 32Mi, format: raw, path: /mnt/disks/formatted }
      raw: { size: 32Mi, format: raw, path: /mnt/blocks/raw }
steps:
  - expect-object:
      kind: PersistentVolume
      name: $(DISK_formatted)
      matches: { spec: { capacity: { storage: 32Mi }, local: { path: /mnt/disks/formatted, fsType: ext4 } } }
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), matches: { spec: { volumeMode: Block } } }
  - claim: { name: dir, size: 100Mi, class: local-disks }
  - claim: { name: formatted, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_formatted) } }
  - claim: { name: raw, size: 1Mi, class: local-blocks, spec: { volumeMode: Block, volumeName: $(DISK_raw) } }
  - pod: { name: first, mounts: { /dir: dir, /formatted: formatted } }
  - expect-claim: { name: dir, phase: Bound, node: a }
  - expect-claim: { name: raw, phase: Bound }
  - write: { pod: first, path: /dir/secret, size: 1Mi }
  - write: { pod: first, path: /formatted/secret, size: 1Mi }
  - on-node: { node: a, run: echo secret | dd of=/mnt/blocks/raw bs=1M seek=15 conv=fsync }
  - delete: { pod: first }
  - delete: { claim: dir }
  - delete: { claim: formatted }
  - delete: { claim: raw }
  - expect-volume: { claim: dir, phase: Available }
  - expect-volume: { claim: formatted, phase: Available }
  - expect-volume: { claim: raw, phase: Available }
  - expect-event: { volume: raw, reason: VolumeDelete }
  - on-node: { node: a, run: cmp -n 33554432 /mnt/blocks/raw /dev/zero && cmp -n 33554432 /mnt/disks/formatted /dev/zero }
  - expect-metric: { node: a, name: local_volume_provisioner_persistentvolume_delete_total, value: { at-least: 3 } }

  - claim: { name: dir2, size: 100Mi, class: local-disks }
  - claim: { name: formatted2, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_formatted) } }
  - claim: { name: raw2, size: 1Mi, class: local-blocks, spec: { volumeMode: Block, volumeName: $(DISK_raw) } }
  - pod: { name: second, mounts: { /dir: dir2, /formatted: formatted2 } }
  - exec: { pod: second, run: find /dir /formatted -type f, output: "" }
  - expect-claim: { name: raw2, phase: Bound }
