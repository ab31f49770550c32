# yaml-language-server: $schema=../schema.json
about: Events distinguish a full volume, exhausted inodes and a full pool, and a volume can be deleted with no byte free.
tags: [health, quota, reclaim]
steps:
  - claim: { name: bytes, size: 8Mi, node: a }
  - claim: { name: inodes, size: 1Mi, node: a }
  - claim: { name: roomy, size: 64Mi, node: a }
  - expect-claim: { name: bytes, phase: Bound }
  - expect-claim: { name: inodes, phase: Bound }
  - expect-claim: { name: roomy, phase: Bound }
  - write: { claim: bytes, path: file, size: 9Mi, fails: ENOSPC }
  - on-node: { node: a, run: cd "/var/lib/croft/volumes/$VOLUME_inodes" && touch $(seq 1024), fails: ENOSPC }
  - expect-event: { claim: bytes, reason: VolumeFull, contains: of its 8Mi }
  - expect-event: { claim: inodes, reason: VolumeOutOfInodes, contains: of its 1024 inodes }
  - expect-event: { claim: bytes, reason: VolumeOutOfInodes, count: 0 }
  - expect-event: { claim: inodes, reason: VolumeFull, count: 0 }

  - on-node:
      node: a
      run: |
        cd /var/lib/croft && end=0
        for step in 4294967296 268435456 16777216 1048576 65536 4096; do
          while fallocate -o $end -l $step filler 2>/dev/null; do end=$((end + step)); done
        done
      undo: rm -f /var/lib/croft/filler
  - write: { claim: roomy, path: file, size: 1Mi, fails: ENOSPC }
  - expect-event: { claim: roomy, reason: PoolFull, contains: no space left }
  - expect-event: { node: a, reason: PoolFull }
  - expect-event: { claim: roomy, reason: VolumeFull, count: 0 }
  - expect-metric: { node: a, name: croft_pool_condition, labels: { reason: PoolFull }, value: 1 }
  - delete: { claim: bytes }
  - expect-volume: { claim: bytes, exists: false, on-disk: false }
  - on-node: { node: a, run: rm /var/lib/croft/filler }
  - expect-metric: { node: a, name: croft_pool_condition, absent: true }
