# yaml-language-server: $schema=../schema.json
about: An agent's token can publish only its own node's key, and gets no data by selecting its node for a clone. No transfer port is open at rest.
tags: [security, move, slow]
nodes: { a: {}, b: {} }
anchors:
  - &policy croft-own-node
  - &to-a { metadata: { annotations: { volume.kubernetes.io/selected-node: $(NODE_a) } } }
  - &lease { apiVersion: coordination.k8s.io/v1, kind: Lease }
steps:
  - as-agent:
      on: a
      create: { <<: *lease, metadata: { name: croft-transfer-$(NODE_b), namespace: croft, annotations: { croft.local/node: $(NODE_a) } } }
      denied: *policy
  - as-agent:
      on: a
      create: { <<: *lease, metadata: { name: croft-transfer-$(NODE_a), namespace: croft, annotations: { croft.local/node: $(NODE_b) } } }
      denied: *policy
  - as-agent: { on: a, create: { <<: *lease, metadata: { name: other, namespace: croft } }, denied: *policy }
  - as-agent: { on: a, create: { <<: *lease, metadata: { name: croft-transfer-$(NODE_a), namespace: kube-node-lease } }, denied: forbidden }

  - claim: { name: secret, size: 8Mi, node: b }
  - class: { name: near, parameters: { placement: consumer } }
  - expect-claim: { name: secret, phase: Bound }
  - write: { claim: secret, path: kept, size: 1Mi }
  - claim: { name: copy, size: 8Mi, class: near, from: secret }
  - as-agent: { on: a, claim: copy, merge: *to-a }
  - as-agent: { on: a, claim: copy, merge: *to-a, field-manager: kube-scheduler, denied: pass its choice }

  # This is what a stolen token of node a can do: it selects that node, under no trusted name.
  - patch:
      claim: copy
      merge: *to-a
      field-manager: unknown
  - expect-event: { claim: copy, reason: ProvisioningFailed, contains: "the copy is made on its source's node" }
  - expect-claim: { name: copy, phase: Bound, node: b }
  - expect-pool: { node: a, volumes: 0 }

  # 2652 is the transfer port, as /proc spells it.
  - expect-output: { node: a, run: "! grep ':2652 [0:]* 0A' /proc/$(pidof -s croft)/net/tcp /proc/$(pidof -s croft)/net/tcp6", within: 3m }
