# yaml-language-server: $schema=../schema.json
about: A pool that does not enforce quotas refuses volumes and prints the fix, and other pools keep working.
tags: [refuse, quota]
nodes:
  a:
    disks:
      none: { size: 300Mi, format: xfs-noquota }
      counted: { size: 300Mi, format: xfs-noenforce }
agent:
  pools:
    - { name: default, type: filesystem, path: /var/lib/croft }
    - { name: none, type: filesystem, path: /mnt/none }
    - { name: counted, type: filesystem, path: /mnt/counted }
steps:
  - class: { name: none, parameters: { pool: none } }
  - class: { name: counted, parameters: { pool: counted } }
  - claim: { name: none, size: 8Mi, node: a, class: none }
  - claim: { name: counted, size: 8Mi, node: a, class: counted }
  - claim: { name: good, size: 8Mi, node: a }
  - expect-claim: { name: good, phase: Bound }
  - expect-event: { claim: none, reason: ProvisioningFailed, contains: prjquota, count: 1, within: 1m, for: 3s }
  - expect-event: { claim: counted, reason: ProvisioningFailed, contains: prjquota, count: 1 }
  - expect-agent: { node: a, log: prjquota }
  - expect-volume: { claim: none, exists: false, on-disk: false }
  - expect-volume: { claim: counted, exists: false, on-disk: false }
