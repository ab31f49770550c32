# yaml-language-server: $schema=../schema.json
about: A pool's disk that turns up in another node is neither formatted nor mounted, until it is accepted there. Its volume is then recovered.
tags: [disks, operate, slow]
nodes:
  a: { disks: { one: &disk { size: 400Mi, format: raw, path: /dev/disk/by-id/lab-one } } }
  b: { disks: { one: { <<: *disk, size: 64Mi } } }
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
  - on-host: { run: kubectl-croft pools disks -o name | cut -d/ -f2 >pool }

  - attach-disk: { node: b, disk: one, from: a }
  - expect-event: { node: b, reason: DiskSkipped, contains: of another node }
  - on-node: { node: b, run: findmnt /dev/disk/by-id/lab-one, status: 1 }
  - on-host: { run: 'kubectl-croft replace-pool "$NODE_b" "$(cat pool)" --yes', contains: NO OTHER NODE }
  - expect-metric: { node: b, name: croft_pool_healthy, value: 2 }
  - croft: { args: [recover, --yes] }
  - expect-claim: { name: data, phase: Bound, node: b }
  - verify: { claim: data, path: kept }
