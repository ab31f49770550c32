# yaml-language-server: $schema=../schema.json
about: An isolated volume holds its limit against `chattr -p 0`, reports its own filesystem, and expands under its running pod.
tags: [isolated, quota, expand]
anchors:
  - &stats { node: a, from: kubelet, claim: data, within: 2m }
steps:
  - class: { name: isolated, parameters: { isolation: image } }
  - claim: { name: data, size: 300Mi, class: isolated }
  - pod: { name: app, user: 1000, mounts: { /data: data } }
  - write: { pod: app, path: /data/kept, size: 1Mi }
  # The log takes 64Mi, so about 30Mi are left after this.
  - exec: { pod: app, run: mkdir /data/out && chattr -p 0 /data/out && xfs_io -f -c 'falloc 0 190m' /data/out/ballast }
  - write: { pod: app, path: /data/out/file, size: 48Mi, fails: ENOSPC }
  - expect-quota: { claim: data, limit: 300Mi, used: { at-least: 300Mi, at-most: 301Mi } }
  - expect-metric: { <<: *stats, name: kubelet_volume_stats_capacity_bytes, value: { at-least: 200Mi, at-most: 236Mi } }
  - expect-metric: { <<: *stats, name: kubelet_volume_stats_used_bytes, value: { at-least: 190Mi, at-most: 236Mi } }
  - expect-metric: { <<: *stats, name: kubelet_volume_stats_inodes_used, value: { at-least: 5, at-most: 16 } }

  - resize: { claim: data, size: 400Mi }
  - expect-claim: { name: data, capacity: 400Mi }
  - exec: { pod: app, run: xfs_io -f -c 'falloc 0 64m' /data/more }
  - verify: { pod: app, path: /data/kept }
  - expect-quota: { claim: data, limit: 400Mi }
  - expect-volume: { claim: data, loops: 1 }
  - expect-pod: { name: app, restarts: 0 }
