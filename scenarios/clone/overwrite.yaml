# yaml-language-server: $schema=../schema.json
about: A full directory and a full block volume can be overwritten in place after a clone, and so can their clones.
tags: [clone, quota, slow]
anchors:
  - &overwrite dd if=/dev/zero of="/var/lib/croft/volumes/$(printenv "$1")/file" bs=1M count=7 conv=notrunc,fsync
steps:
  - claim: { name: dir, size: 8Mi, node: a }
  - claim: { name: raw, size: 32Mi, block: true, node: a }
  - expect-claim: { name: dir, phase: Bound }
  - expect-claim: { name: raw, phase: Bound }
  - write: { claim: dir, path: file, size: 7Mi }
  - write: { claim: dir, path: rest, size: 2Mi, fails: ENOSPC }
  - write: { claim: raw, size: 32Mi }
  - claim: { name: dir-copy, size: 8Mi, from: dir }
  - claim: { name: raw-copy, size: 32Mi, block: true, from: raw }
  - expect-claim: { name: dir-copy, phase: Bound }
  - expect-claim: { name: raw-copy, phase: Bound }

  - on-node: { node: a, run: *overwrite, args: [VOLUME_dir] }
  - verify: { claim: dir-copy, path: file }
  - on-node: { node: a, run: *overwrite, args: [VOLUME_dir_copy] }
  - write: { claim: raw, size: 32Mi }
  - verify: { claim: raw-copy }
  - write: { claim: raw-copy, size: 32Mi }
  - verify: { claim: raw }
  - expect-quota: { claim: raw, limit: 32Mi }
