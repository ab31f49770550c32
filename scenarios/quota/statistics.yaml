# yaml-language-server: $schema=../schema.json
about: Kubelet's volume metrics show the quota's bytes and inodes.
tags: [quota]
needs: [quotas]
anchors:
  - &stats { node: a, from: kubelet, claim: data, within: 2m }
steps:
  - claim: { name: data, size: 16Mi }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/file, size: 4Mi }
  - expect-metric: { <<: *stats, name: kubelet_volume_stats_used_bytes, value: 4Mi }
  - expect-metric: { <<: *stats, name: kubelet_volume_stats_capacity_bytes, value: 16Mi }
  - expect-metric: { <<: *stats, name: kubelet_volume_stats_available_bytes, value: 12Mi }
  - expect-metric: { <<: *stats, name: kubelet_volume_stats_inodes, value: 8192 }
  - expect-metric: { <<: *stats, name: kubelet_volume_stats_inodes_used, value: 2 }
  - expect-metric: { <<: *stats, name: kubelet_volume_stats_inodes_free, value: 8190 }
