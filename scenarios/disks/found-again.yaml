# yaml-language-server: $schema=../schema.json
about: A device pool is found by its UUID after a reboot and under another name. A copy of its disk, or a blank one in its place, never stands in for it.
tags: [disks, crash, slow]
nodes:
  a:
    disks:
      one: { size: 400Mi, format: raw, path: /dev/disk/by-id/lab-one }
      spare: { size: 400Mi, format: raw, path: /dev/disk/by-id/spare }
agent:
  discovery: null
  pools:
    - { name: default, type: filesystem, path: /var/lib/croft }
    - { name: disks, type: device, path: /mnt/croft, devices: [/dev/disk/by-id/lab-*] }
anchors:
  - &usable { node: a, name: croft_pool_healthy, value: 2 }
  - &replace kubectl-croft replace-pool "$NODE_a" "$(cat pool)" --yes
steps:
  - class: { name: disks, parameters: { pool: disks } }
  - expect-metric: *usable
  - claim: { name: data, size: 8Mi, class: disks }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/kept, size: 1Mi }
  - on-host: { run: kubectl-croft pools disks -o name | cut -d/ -f2 >pool }
  - reboot: { node: a }
  - expect-pod: { name: app, ready: true, within: 3m }
  - verify: { pod: app, path: /data/kept }
  - delete: { pod: app }

  # The disk is pulled, and comes back under the name of another, with no link that matches.
  - on-node: { node: a, run: realpath /dev/disk/by-id/lab-one >/run/name }
  - detach-disk: { node: a, disk: one }
  - expect-event: { claim: data, reason: PoolUnusable, contains: no unused disk of this node has its filesystem }
  - stop-agent: { node: a }
  - detach-disk: { node: a, disk: spare }
  - attach-disk: { node: a, disk: spare }
  - attach-disk: { node: a, disk: one }
  - on-node:
      node: a
      run: |
        test "$(realpath /dev/disk/by-id/lab-one)" != "$(cat /run/name)"
        mv /dev/disk/by-id/lab-one /dev/disk/by-id/renamed
        dd if=/dev/disk/by-id/renamed of=/dev/disk/by-id/spare bs=1M count=1 conv=fsync
      undo: rm -f /dev/disk/by-id/renamed
  - start-agent: { node: a }
  - expect-metric: *usable
  - verify: { claim: data, path: kept }
  - on-host: { run: *replace, contains: has its own disk }

  - detach-disk: { node: a, disk: one }
  - expect-event: { claim: data, reason: PoolUnusable, contains: is another drive than before }
  - on-host: { run: 'kubectl-croft replace-pool "$NODE_a" "$(cat pool)" --dry-run', contains: mount /dev/disk/by-id/spare on }
  - on-node: { node: a, run: wipefs -a /dev/disk/by-id/spare }

  - replace-disk: { node: a, disk: one }
  - expect-event: { claim: data, reason: PoolUnusable, contains: and is now blank }
  - on-node: { node: a, run: 'cmp -n 1048576 /dev/disk/by-id/lab-one /dev/zero && test -z "$(ls /mnt/croft/*/)"' }
  - on-host: { run: *replace, contains: forgot pool }
  - expect-object: { claim: data, absent: true }
  - expect-metric: *usable
  - expect-croft: { args: [pools, disks], contains: Ready, lacks: Unusable }
