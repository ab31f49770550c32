# yaml-language-server: $schema=../schema.json
about: A pool that is unenforced, read-only, shut down or missing, or a lost directory, shows in events, metrics and the CSI condition until repaired.
tags: [health, pool, slow]
anchors:
  - &sick { node: a, name: croft_pool_condition, labels: { reason: PoolUnusable }, value: 1 }
  - &well { node: a, name: croft_pool_healthy, value: 1 }
  - &abnormal { node: a, from: kubelet, claim: data, name: kubelet_volume_stats_health_status_abnormal }
steps:
  - on-node:
      node: a
      run: "sed -i 's/^featureGates: {/& CSIVolumeHealth: true,/' /etc/kubernetes/kubelet.yaml"
      undo: "sed -i 's/ CSIVolumeHealth: true,//' /etc/kubernetes/kubelet.yaml"
  - restart-kubelet: { node: a }
  - claim: { name: data, size: 8Mi }
  - pod: { name: app, node: a, mounts: { /data: data } }
  - write: { pod: app, path: /data/file, size: 1Mi }
  - expect-metric: { <<: *abnormal, value: 0 }

  - on-node: { node: a, run: xfs_quota -x -c 'disable -p' /var/lib/croft, undo: xfs_quota -x -c 'enable -p' /var/lib/croft || true }
  - expect-event: { claim: data, reason: PoolUnusable, contains: quotas are not enforced }
  - expect-event: { pod: app, reason: VolumeConditionAbnormal, contains: quotas are not enforced }
  - expect-metric: *sick
  - on-node: { node: a, run: xfs_quota -x -c 'enable -p' /var/lib/croft }
  - expect-event: { node: a, reason: PoolRecovered }
  - expect-metric: { <<: *abnormal, value: 0 }

  - on-node: { node: a, run: "mount -o remount,ro /var/lib/croft", undo: "mount -o remount,rw /var/lib/croft" }
  - expect-event: { node: a, reason: PoolUnusable, contains: is read-only }
  - expect-event: { pod: app, reason: VolumeConditionAbnormal, contains: is read-only }
  - expect-metric: *sick
  - on-node: { node: a, run: "mount -o remount,rw /var/lib/croft" }
  - expect-metric: *well
  - expect-metric: { <<: *abnormal, value: 0 }

  - on-node: { node: a, run: 'cd /var/lib/croft && mv "volumes/$VOLUME_data" aside', undo: &back 'cd /var/lib/croft && if [ -d aside ]; then mv aside "volumes/$VOLUME_data"; fi' }
  - expect-metric: { <<: *abnormal, value: 1 }
  - on-node: { node: a, run: *back }
  - expect-metric: { <<: *abnormal, value: 0 }

  - on-node: { node: a, run: xfs_io -x -c shutdown /var/lib/croft }
  - expect-event: { node: a, reason: PoolUnusable, contains: has shut down }
  - expect-event: { pod: app, reason: VolumeConditionAbnormal, contains: has shut down }
  - expect-metric: *sick
  - on-node: { node: a, run: umount --lazy /var/lib/croft }
  - detach-disk: { node: a }
  - expect-event: { pod: app, reason: VolumeConditionAbnormal, contains: the disk is missing }
  - delete: { pod: app }
  - attach-disk: { node: a }
  - expect-metric: *well
  - verify: { claim: data, path: file }
