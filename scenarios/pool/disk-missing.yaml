# yaml-language-server: $schema=../schema.json
about: With its disk missing or swapped, a volume is neither mounted empty nor counted as deleted, and it returns with the disk.
tags: [pool]
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - claim: { name: old, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - expect-claim: { name: old, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }

  - detach-disk: { node: a }
  - pod: { name: app, mounts: { /data: data }, wait: false }
  - delete: { claim: old }
  - expect-event: { pod: app, reason: FailedMount, contains: the disk is missing }
  - expect-event: { volume: old, reason: VolumeFailedDelete, contains: the disk is missing }
  - expect-output: { node: a, run: ls -A /var/lib/croft, output: "" }
  - replace-disk: { node: a }
  - expect-output: { node: a, run: ls -A /var/lib/croft, output: "", for: 6s }
  - expect-pod: { name: app, phase: Pending }
  - expect-volume: { claim: old, phase: Released }

  - attach-disk: { node: a }
  - verify: { pod: app, path: /data/file }
  - expect-volume: { claim: old, exists: false, on-disk: false }
