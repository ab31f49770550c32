# yaml-language-server: $schema=../schema.json
about: Purging erases a retained volume or an unpublished static disk and nothing else, and an interrupted purge is finished by the agent or a rerun.
tags: [operate, reclaim, discovery, slow]
nodes:
  a:
    disks:
      dir: { size: 320Mi, path: /mnt/disks/dir }
steps:
  - class: { name: keep, reclaim: Retain }
  - claim: { name: live, size: 8Mi, class: keep, node: a }
  - claim: { name: old, size: 8Mi, class: keep, node: a }
  - expect-claim: { name: live, phase: Bound }
  - expect-claim: { name: old, phase: Bound }
  - write: { claim: live, path: file, size: 1Mi }
  - write: { claim: old, path: file, size: 1Mi }
  - delete: { claim: old }
  - croft: { args: [purge, $(VOLUME_live), --yes], status: 1, contains: is Bound }
  - croft: { args: [purge, ../volumes, --yes], status: 1, contains: there is no volume }
  - croft: { args: [purge, $(VOLUME_old), --dry-run], contains: "holding 1Mi, last used by claim $(NAMESPACE)/old" }
  - verify: { claim: old, path: file }
  - arm-crash: { node: a, point: delete-marked }
  - croft: { args: [purge, $(VOLUME_old), --yes], interrupt-at: "working, for" }
  - expect-volume: { claim: old, exists: false, on-disk: true }
  - kill-agent: { node: a, at: delete-marked }
  - expect-volume: { claim: old, on-disk: false }

  - expect-object: { kind: PersistentVolume, name: $(DISK_dir), matches: { status: { phase: Available } } }
  - claim: { name: disk, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_dir) } }
  - expect-claim: { name: disk, phase: Bound }
  - write: { claim: disk, path: secret, size: 1Mi }
  - patch: { volume: disk, merge: { spec: { persistentVolumeReclaimPolicy: Retain } } }
  - delete: { claim: disk }
  - croft: { args: [purge, $(DISK_dir), --yes], interrupt-at: deleted PV }
  - expect-croft: { args: [volumes, -A, -o, wide], contains: [Withheld, /mnt/disks/dir] }
  - verify: { claim: disk, path: secret }
  - croft: { args: [purge, /mnt/disks/dir, --yes], contains: published again }
  - expect-object: { kind: PersistentVolume, name: $(DISK_dir), matches: { status: { phase: Available } } }
  - on-node: { node: a, run: ls -A /mnt/disks/dir, output: "" }
  - verify: { claim: live, path: file }
