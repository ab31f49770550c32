# yaml-language-server: $schema=../schema.json
about: An unbound PV is deleted when its disk goes, a bound one is reported and a different disk in its place is not cleaned, and both outlast their Node.
tags: [discovery]
nodes:
  a:
    disks:
      used: { size: 320Mi, path: /mnt/disks/used }
      idle: { size: 32Mi, format: raw, path: /mnt/disks/idle }
steps:
  - expect-object: { kind: PersistentVolume, name: $(DISK_idle), matches: { status: { phase: Available } } }
  - claim: { name: data, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_used) } }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: secret, size: 1Mi }
  - delete-node: { node: a }
  - register-node: { node: a }
  - detach-disk: { node: a, disk: idle }
  - expect-object: { kind: PersistentVolume, name: $(DISK_idle), absent: true }

  - replace-disk: { node: a, disk: used }
  - expect-event: { volume: data, reason: VolumeDiskMissing }
  - write: { claim: data, path: stranger, size: 1Mi }
  - delete: { claim: data }
  - expect-volume: { claim: data, phase: Released, within: 20s, for: 3s }
  - verify: { claim: data, path: stranger }
  - attach-disk: { node: a, disk: used }
  - expect-volume: { claim: data, phase: Available }
  - on-node: { node: a, run: ls -A /mnt/disks/used, output: "" }
