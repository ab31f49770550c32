# yaml-language-server: $schema=../schema.json
about: Sources that are full when snapshotted, or fill up afterwards, can overwrite every block. The snapshots keep the old data.
tags: [snapshot, quota]
anchors:
  - &overwrite |
    file=/var/lib/croft/volumes/$(printenv "$1")/file
    dd if=/dev/zero of="$file" bs=1M count=$(($(stat -c %s "$file") >> 20)) conv=notrunc,fsync
  - &fill |
    cd "/var/lib/croft/volumes/$(printenv "$1")"
    dd if=/dev/zero of=rest bs=64k conv=fsync 2>&1 | grep 'No space left'
steps:
  - claim: { name: full, size: 8Mi, node: a }
  - claim: { name: filling, size: 32Mi, node: a }
  - claim: { name: raw, size: 32Mi, block: true, node: a }
  - expect-claim: { name: full, phase: Bound }
  - expect-claim: { name: filling, phase: Bound }
  - expect-claim: { name: raw, phase: Bound }
  - write: { claim: full, path: file, size: 7Mi }
  - on-node: { node: a, run: *fill, args: [VOLUME_full] }
  - write: { claim: filling, path: file, size: 8Mi }
  - write: { claim: raw, size: 32Mi }
  - snapshot: { name: of-full, claim: full }
  - snapshot: { name: of-filling, claim: filling }
  - snapshot: { name: of-raw, claim: raw }

  - on-node: { node: a, run: *overwrite, args: [VOLUME_full] }
  - write: { claim: raw, size: 32Mi }
  - on-node: { node: a, run: *fill, args: [VOLUME_filling] }
  # The agent has to notice that the volume is full, and give it blocks of its own.
  - expect-output:
      node: a
      run: xfs_io -r -c 'fiemap -v' "/var/lib/croft/volumes/$VOLUME_filling/file" | grep -c '0x200[01]$'
      status: 1
      output: "0"
  - on-node: { node: a, run: *overwrite, args: [VOLUME_filling] }
  - expect-quota: { claim: filling, limit: 32Mi }

  - claim: { name: full-copy, size: 8Mi, restore: of-full }
  - claim: { name: filling-copy, size: 32Mi, restore: of-filling }
  - claim: { name: raw-copy, size: 32Mi, block: true, restore: of-raw }
  - expect-claim: { name: full-copy, phase: Bound }
  - expect-claim: { name: filling-copy, phase: Bound }
  - expect-claim: { name: raw-copy, phase: Bound }
  - verify: { claim: full-copy, path: file }
  - verify: { claim: filling-copy, path: file }
  - verify: { claim: raw-copy }
  - on-node: { node: a, run: *overwrite, args: [VOLUME_full_copy] }
