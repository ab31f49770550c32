nodes:
  a: { disks: { dir: { size: 320Mi, path: /mnt/disks/CELL } } }
steps:
  - claim: { name: other, size: 4Mi, node: a }
  - expect-claim: { name: other, phase: Bound }
  - write: { claim: other, path: kept, size: 1Mi }
  - expect-object: { kind: PersistentVolume, name: $(DISK_dir), matches: { status: { phase: Available } } }
  - claim: { name: data, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_dir) } }
  - expect-claim: { name: data, phase: Bound }
  - on-node: { node: a, run: cd /mnt/disks/CELL && mkdir -p a/b c && touch a/1 a/b/2 c/3 }
  - write: { claim: data, path: a/b/secret, size: 1Mi }
  # ARM
  - delete: { claim: data }
  # CRASH
  - expect-volume: { claim: data, phase: Available }
  - on-node: { node: a, run: mountpoint -q /mnt/disks/CELL && ls -A /mnt/disks/CELL, output: "" }
  - verify: { claim: other, path: kept }
