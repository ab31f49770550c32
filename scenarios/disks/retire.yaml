# yaml-language-server: $schema=../schema.json
about: A retired pool takes no new volume, evacuate empties it into another disk of its node, and it is then removed and never taken up again.
tags: [disks, move, operate, slow]
nodes:
  a:
    disks:
      old: { size: 400Mi, format: raw, path: /dev/disk/by-id/lab-old }
      new: { size: 400Mi, format: raw, path: /dev/disk/by-id/new }
agent:
  pools:
    - { name: default, type: filesystem, path: /var/lib/croft }
    - { name: disks, type: device, path: /mnt/croft, devices: [/dev/disk/by-id/lab-*] }
steps:
  - class: { name: disks, parameters: { pool: disks } }
  - expect-metric: { node: a, name: croft_pool_healthy, value: 2 }
  - claim: { name: data, size: 8Mi, class: disks, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 1Mi }
  - on-host: { run: kubectl-croft pools disks -o name | cut -d/ -f2 >old }
  - on-host: { run: 'kubectl-croft retire "$NODE_a" "$(cat old)" --remove --yes', status: 1, contains: is not retired }

  - croft: { args: [retire, $(NODE_a), disks, --yes], contains: is retired }
  - kill-agent: { node: a }
  - expect-metric: { node: a, name: croft_pool_retired, value: 1 }
  - claim: { name: refused, size: 8Mi, class: disks, node: a }
  - expect-event: { claim: refused, reason: ProvisioningFailed, contains: cannot add a volume to a retired pool }
  - delete: { claim: refused }
  - resize: { claim: data, size: 16Mi }
  - expect-claim: { name: data, capacity: 16Mi }
  - croft: { args: [retire, $(NODE_a), disks, --remove, --yes], status: 1, contains: is not empty }
  - croft: { args: [retire, $(NODE_a), disks, --undo, --yes], contains: is in service }

  - on-node: { node: a, run: cp -P /dev/disk/by-id/new /dev/disk/by-id/lab-new, undo: rm -f /dev/disk/by-id/lab-new }
  - expect-metric: { node: a, name: croft_pool_healthy, value: 3 }
  - on-host: { run: 'kubectl-croft evacuate "$NODE_a" --pool "$(cat old)" --keep 0s --yes', contains: holds nothing that a claim needs }
  - expect-object: { node: a, matches: { spec: { unschedulable: null } }, within: 0 }
  - verify: { claim: data, path: kept }
  - on-host: { run: 'kubectl-croft retire "$NODE_a" "$(cat old)" --remove --yes', contains: can be detached }
  - kill-agent: { node: a }
  - expect-event: { node: a, reason: DiskSkipped, contains: which was removed }
  - expect-metric: { node: a, name: croft_pool_healthy, value: 2 }
  - on-node: { node: a, run: findmnt /dev/disk/by-id/lab-old, status: 1 }

  # A pool of another type is retired everywhere by the chart, and emptied into one that is named.
  - claim: { name: early, size: 8Mi, node: a }
  - expect-claim: { name: early, phase: Bound }
  - install:
      values:
        pools:
          - { name: default, type: filesystem, path: /var/lib/croft, retired: true }
          - { name: disks, type: device, path: /mnt/croft, devices: [/dev/disk/by-id/lab-*] }
  - expect-objects: { kind: CSIStorageCapacity, namespace: croft, matches: { storageClassName: local }, count: 0 }
  - croft: { args: [evacuate, $(NODE_a), --pool, default, --to-pool, disks, --keep, 0s, --yes], contains: moved to pool disks. }
  - expect-pool: { node: a, pool: default, volumes: 0 }
