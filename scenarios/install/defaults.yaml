# yaml-language-server: $schema=../schema.json
about: With the chart's defaults there is one image pool, which hides no other mount, stays preallocated, grows and survives a reboot.
tags: [install, pool, slow]
agent: { pools: null }
anchors:
  - &allocated
    node: a
    run: |
      fstrim /var/lib/croft 2>/dev/null || true
      set -- $(stat -c '%b %s' "/var/lib/$NAMESPACE/images/default.img")
      [ $(($1 * 512)) -ge "$2" ]
      grep -l "/$NAMESPACE/images/default.img" /sys/block/loop*/loop/backing_file | wc -l
    output: "1"
steps:
  # The lab's own disk is mounted at the default path.
  - expect-event: { node: a, reason: PoolUnusable, contains: already a mount point }
  - detach-disk: { node: a }
  - claim: { name: data, size: 8Mi }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/file, size: 4Mi }
  - write: { pod: app, path: /data/more, size: 5Mi, fails: ENOSPC }
  - expect-metric: { node: a, name: croft_pool_size_bytes, value: { at-least: 1Gi, at-most: 7Gi } }
  - on-node: *allocated
  - on-node:
      node: a
      run: xfs_info /var/lib/croft | grep -oE '(nrext64|exchange|parent)=.' | xargs
      output: nrext64=0 exchange=0 parent=0

  - install: { values: { pools: [{ name: default, type: image, path: /var/lib/croft, size: 8Gi }] } }
  - expect-metric: { node: a, name: croft_pool_size_bytes, value: { at-least: 7900Mi } }
  - verify: { pod: app, path: /data/file }
  - delete: { pod: app }

  - reboot: { node: a }
  - expect-metric: { node: a, name: croft_pool_healthy, value: 1 }
  - verify: { claim: data, path: file }
  - expect-quota: { claim: data, limit: 8Mi }
  - on-node: *allocated

  # The image pool must be empty and unmounted before the lab's disk is attached again.
  - delete: { claim: data }
  - expect-volume: { claim: data, exists: false, on-disk: false }
  - stop-agent: { node: a }
  - on-node: { node: a, run: umount /var/lib/croft }
  - attach-disk: { node: a }
