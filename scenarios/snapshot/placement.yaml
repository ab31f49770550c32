# yaml-language-server: $schema=../schema.json
about: A restore's pod ends up on the snapshot's node with no pinning. A PVC that was made for another node waits, and says why.
tags: [snapshot, slow]
nodes: { a: {}, b: {} }
steps:
  - claim: { name: on-a, size: 8Mi, node: a }
  - claim: { name: on-b, size: 8Mi, node: b }
  - expect-claim: { name: on-a, phase: Bound }
  - expect-claim: { name: on-b, phase: Bound }
  - write: { claim: on-a, path: file, size: 1Mi }
  - write: { claim: on-b, path: file, size: 1Mi }
  - snapshot: { name: of-a, claim: on-a }
  - snapshot: { name: of-b, claim: on-b }

  - claim: { name: from-a, size: 8Mi, restore: of-a }
  - pod: { name: first, mounts: { /data: from-a }, wait: false }
  - claim: { name: from-b, size: 8Mi, restore: of-b }
  - pod: { name: second, mounts: { /data: from-b }, wait: false }
  - claim: { name: astray, size: 8Mi, restore: of-a, node: b }
  - expect-pod: { name: first, node: a, ready: true, within: 2m }
  - expect-pod: { name: second, node: b, ready: true, within: 2m }
  - verify: { pod: first, path: /data/file }
  - verify: { pod: second, path: /data/file }

  - expect-event: { claim: astray, reason: ProvisioningFailed, contains: can be restored only there }
  - expect-claim: { name: astray, phase: Pending, for: 2s }
  - patch: { claim: astray, merge: { metadata: { annotations: { volume.kubernetes.io/selected-node: null } } } }
  - expect-claim: { name: astray, phase: Bound, node: a }
  - verify: { claim: astray, path: file }
