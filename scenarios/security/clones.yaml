# yaml-language-server: $schema=../schema.json
about: For clones, an agent's token can select its own node for an unbound clone and add a finalizer to its own node's PVCs, and no more.
tags: [security, clone, slow]
nodes: { a: {}, b: {} }
anchors:
  - &of-nothing { dataSource: { kind: PersistentVolumeClaim, name: absent } }
  - &to-a { metadata: { annotations: { volume.kubernetes.io/selected-node: $(NODE_a) } } }
  - &protect { metadata: { finalizers: [kubernetes.io/pvc-protection, provisioner.storage.kubernetes.io/cloning-protection] } }
  - &policy croft-own-node
steps:
  - claim: { name: bound, size: 8Mi, node: b }
  - expect-claim: { name: bound, phase: Bound }
  - claim: { name: cloned, size: 8Mi, from: bound }
  - claim: { name: plain, size: 8Mi }
  - claim: { name: populated, size: 8Mi, spec: { dataSourceRef: { apiGroup: example.com, kind: Seed, name: x } } }
  # With no source, these stay unbound.
  - claim: { name: clone, size: 8Mi, spec: *of-nothing }
  - claim: { name: placed, size: 8Mi, node: b, spec: *of-nothing }
  - claim: { name: foreign, size: 8Mi, spec: *of-nothing }
  - patch: { claim: foreign, merge: { metadata: { annotations: { volume.kubernetes.io/storage-provisioner: other.example.com } } } }
  - expect-claim: { name: cloned, phase: Bound }

  - as-agent: { on: a, claim: clone, merge: *to-a }
  - as-agent: { on: a, claim: placed, merge: *to-a }
  - as-agent: { on: b, claim: clone, merge: *to-a, denied: *policy }
  - as-agent: { on: a, claim: plain, merge: *to-a, denied: *policy }
  - as-agent: { on: a, claim: populated, merge: *to-a, denied: *policy }
  - as-agent: { on: a, claim: foreign, merge: *to-a, denied: *policy }
  - as-agent: { on: a, claim: cloned, merge: *to-a, denied: *policy }
  - as-agent: { on: a, claim: clone, merge: { <<: *to-a, spec: { volumeName: x } }, denied: *policy }

  - as-agent: { on: b, claim: bound, merge: *protect }
  - as-agent: { on: a, claim: plain, merge: *protect, denied: *policy }
  - as-agent: { on: a, claim: cloned, merge: *protect, denied: *policy }
  - as-agent: { on: b, claim: bound, merge: { metadata: { finalizers: null } }, denied: *policy }
  - as-agent:
      on: b
      claim: bound
      merge: { metadata: { finalizers: [kubernetes.io/pvc-protection, example.com/hold] } }
      denied: *policy
