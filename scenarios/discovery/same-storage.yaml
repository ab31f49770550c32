# yaml-language-server: $schema=../schema.json
about: New disks appear at once, but none that holds data, is a pool's, or is storage that has a PV already.
tags: [discovery]
nodes:
  a:
    disks:
      shared: { size: 320Mi }
      raw: { size: 32Mi, format: raw, path: /mnt/disks/raw }
steps:
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), matches: { status: { phase: Available } } }
  - on-node:
      node: a
      run: |
        cd /mnt/disks
        mkdir -p one two full pool /mnt/shared/one /mnt/shared/two /mnt/shared/full /var/lib/croft/spare
        echo data >/mnt/shared/full/file
        ln -s "$(readlink raw)" /mnt/blocks/twin
        ln -s "$(findmnt -no SOURCE /mnt/shared)" /mnt/blocks/mounted
        mount --bind /var/lib/croft/spare pool
        for name in full one two; do mount --bind "/mnt/shared/$name" "$name"; done
      undo: |
        cd /mnt/disks
        for name in one two full pool; do umount --lazy "$name" && rmdir "$name"; done
        rm /mnt/blocks/twin /mnt/blocks/mounted && rmdir /var/lib/croft/spare
  # The raw disk, and two siblings of 256Mi each.
  - expect-metric: &published
      node: a
      name: local_volume_provisioner_persistentvolume_capacity_bytes
      value: { at-least: 500Mi, at-most: 700Mi }
  - expect-event: { node: a, reason: DiskWithheld, contains: "twin is withheld: it is the same storage as the PV $(DISK_raw)" }
  - expect-event: { node: a, reason: DiskWithheld, contains: "pool is withheld: it is the same storage as the pool default" }
  - expect-event: { node: a, reason: DiskWithheld, contains: "full is withheld: it holds files" }
  - expect-event: { node: a, reason: DiskWithheld, contains: mounted is withheld }
  - expect-metric: *published

  - on-node: { node: a, run: rm /mnt/blocks/twin && mv /mnt/disks/raw /mnt/blocks/twin }
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), absent: true }
  - on-node: { node: a, run: mv /mnt/blocks/twin /mnt/disks/raw && touch /mnt/blocks/twin }
  - expect-object: { kind: PersistentVolume, name: $(DISK_raw), matches: { spec: { volumeMode: Filesystem } }, within: 2s }
