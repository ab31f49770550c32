# yaml-language-server: $schema=../schema.json
about: Pods go where space is available, a retained volume keeps its space, and a waiting pod is placed once that is freed.
tags: [capacity]
alone: true
nodes: { a: {}, b: {} }
steps:
  - class: { name: keep, reclaim: Retain }
  - claim: { name: kept, size: 12Gi, class: keep, node: a }
  - expect-claim: { name: kept, phase: Bound }
  - delete: { claim: kept }

  # As if the scheduler had chosen from stale capacity objects.
  - claim: { name: late, size: 6Gi, node: a }
  - expect-event: { claim: late, reason: ProvisioningFailed, contains: "6Gi: the largest size that fits is 3" }
  - pod: { name: late, mounts: { /data: late } }
  - expect-claim: { name: late, phase: Bound, node: b }

  - claim: { name: waiting, size: 6Gi }
  - pod: { name: waiting, node: a, mounts: { /data: waiting }, wait: false }
  - expect-event: { pod: waiting, reason: FailedScheduling, contains: did not have enough free storage }
  - expect-event: { claim: waiting, reason: ProvisioningFailed, count: 0 }
  - patch: { volume: kept, merge: { spec: { persistentVolumeReclaimPolicy: Delete } } }
  - expect-claim: { name: waiting, phase: Bound, node: a }
