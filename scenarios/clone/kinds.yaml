# yaml-language-server: $schema=../schema.json
about: A volume of each kind is cloned with no pod, at the same or a larger size, into a project of its own, and outlives its source.
tags: [clone, block, isolated]
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: dir, size: 8Mi, node: a }
  - claim: { name: raw, size: 4Mi, block: true, node: a }
  - claim: { name: own, size: 300Mi, class: isolated, node: a }
  - expect-claim: { name: dir, phase: Bound }
  - expect-claim: { name: raw, phase: Bound }
  - expect-claim: { name: own, phase: Bound }
  - write: { claim: dir, path: file, size: 2Mi }
  - write: { claim: raw, size: 4Mi }
  - write: { claim: own, path: file, size: 2Mi }

  - claim: { name: dir-copy, size: 8Mi, from: dir }
  - claim: { name: raw-copy, size: 8Mi, block: true, from: raw }
  - claim: { name: own-copy, size: 400Mi, class: isolated, from: own }
  - expect-claim: { name: dir-copy, phase: Bound, node: a, capacity: 8Mi }
  - expect-claim: { name: raw-copy, phase: Bound, node: a, capacity: 8Mi }
  - expect-claim: { name: own-copy, phase: Bound, node: a, capacity: 400Mi }
  - expect-output: { node: a, run: 'filefrag -v "/var/lib/croft/volumes/$VOLUME_raw_copy/image"', contains: shared }
  - expect-output: { node: a, run: 'filefrag -v "/var/lib/croft/volumes/$VOLUME_own_copy/image"', contains: shared }
  - expect-quota: { claim: dir, limit: 8Mi, used: 2Mi, inodes: 2 }

  - write: { claim: dir, path: file, size: 1Mi }
  - write: { claim: raw, size: 1Mi }
  - delete: { claim: dir }
  - delete: { claim: raw }
  - delete: { claim: own }
  - expect-volume: { claim: own, on-disk: false }
  - verify: { claim: dir-copy, path: file }
  - verify: { claim: raw-copy }
  - verify: { claim: own-copy, path: file }
  - expect-quota: { claim: dir-copy, limit: 8Mi, used: 2Mi, inodes: 2 }
  - expect-quota: { claim: raw-copy, limit: 8Mi, used: { at-least: 8Mi } }
  - expect-quota: { claim: own-copy, limit: 400Mi, used: { at-least: 400Mi } }
  - expect-output: { node: a, run: 'xfs_db -r -c sb -c "print dblocks" "/var/lib/croft/volumes/$VOLUME_own_copy/image"', output: dblocks = 102400 }

  - resize: { claim: dir-copy, size: 12Mi }
  - resize: { claim: raw-copy, size: 12Mi }
  - expect-claim: { name: dir-copy, capacity: 12Mi }
  - expect-claim: { name: raw-copy, capacity: 12Mi }
  - expect-quota: { claim: dir-copy, limit: 12Mi }
  - expect-quota: { claim: raw-copy, limit: 12Mi }
  - verify: { claim: raw-copy }
