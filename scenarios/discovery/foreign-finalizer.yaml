# yaml-language-server: $schema=../schema.json
about: The disk of a Released PV that another controller's finalizer holds is cleaned once, through a restart too, and published again when the PV is gone.
tags: [discovery, slow]
nodes:
  a:
    disks:
      dir: { size: 320Mi, path: /mnt/disks/dir }
steps:
  - claim: { name: data, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_dir) } }
  - expect-claim: { name: data, phase: Bound }
  - on-node: { node: a, run: echo secret >/mnt/disks/dir/secret }
  - patch: { volume: data, merge: { metadata: { finalizers: [example.com/hold] } } }
  - delete: { claim: data }
  - expect-output: { node: a, run: ls -A /mnt/disks/dir, output: "" }
  - expect-object: { volume: data, matches: { metadata: { deletionGracePeriodSeconds: 0 } } }
  # A second cleaning would remove this.
  - on-node: { node: a, run: touch /mnt/disks/dir/witness, undo: rm -f /mnt/disks/dir/witness }
  - kill-agent: { node: a }
  - expect-output: { node: a, run: ls -A /mnt/disks/dir, output: witness, for: 15s }
  - expect-volume: { claim: data, phase: Released, within: 0 }
  - on-node: { node: a, run: rm /mnt/disks/dir/witness }
  - patch: { volume: data, merge: { metadata: { finalizers: null } } }
  - expect-volume: { claim: data, phase: Available }
