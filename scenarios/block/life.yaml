# yaml-language-server: $schema=../schema.json
about: A block volume starts as zeros, expands under its running pod, reports its size, and has a loop device only while in use.
tags: [block, expand]
steps:
  - claim: { name: old, size: 8Mi, block: true, node: a }
  - expect-claim: { name: old, phase: Bound }
  - write: { claim: old, size: 8Mi }
  - delete: { claim: old }
  - expect-volume: { claim: old, exists: false, on-disk: false }

  - claim: { name: data, size: 8Mi, block: true }
  - pod: { name: app, user: 1000, devices: { /dev/data: data } }
  - exec: { pod: app, run: head -c 8388608 /dev/zero | cmp - /dev/data }
  - expect-volume: { claim: data, loops: 1 }
  - expect-output:
      node: a
      run: |
        cd "$(dirname "$(grep -ls "/$VOLUME_data/image$" /sys/block/loop*/loop/backing_file)")"
        echo direct $(cat dio), sectors of $(cat ../queue/logical_block_size)
      output: direct 1, sectors of 4096
  - write: { pod: app, path: /dev/data, size: 9Mi, fails: ENOSPC }
  - write: { pod: app, path: /dev/data, size: 8Mi }
  - expect-quota: { claim: data, limit: 8Mi }

  - resize: { claim: data, size: 12Mi }
  - expect-claim: { name: data, capacity: 12Mi }
  - exec: { pod: app, run: blockdev --getsize64 /dev/data, output: 12582912 }
  - verify: { pod: app, path: /dev/data }
  - write: { pod: app, path: /dev/data, size: 12Mi }
  - expect-quota: { claim: data, limit: 12Mi }
  - expect-metric: { node: a, from: kubelet, claim: data, name: kubelet_volume_stats_capacity_bytes, value: 12Mi, within: 2m }
  - expect-pod: { name: app, restarts: 0 }

  - delete: { pod: app }
  - expect-volume: { claim: data, loops: 0 }
  - verify: { claim: data }
