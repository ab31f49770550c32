# yaml-language-server: $schema=../schema.json
about: An agent's token can make no hostPath PV, and has no power over another node's PVs, PVCs or capacity.
tags: [security]
nodes: { a: {}, b: {} }
anchors:
  - &on-a
    required:
      nodeSelectorTerms:
        - matchExpressions: [{ key: topology.croft.local/node, operator: In, values: [$(NODE_a)] }]
  - &volume
    apiVersion: v1
    kind: PersistentVolume
    metadata: { name: $(NAMESPACE) }
    spec:
      accessModes: [ReadWriteOnce]
      capacity: { storage: 1Mi }
      nodeAffinity: *on-a
      csi: { driver: croft.local, volumeHandle: x }
  - &hand-back { metadata: { annotations: { volume.kubernetes.io/selected-node: null } } }
steps:
  - claim: { name: bound, size: 8Mi, node: b }
  # This PVC is refused, so it stays unbound and keeps its selected node.
  - claim: { name: waiting, size: 8Mi, node: b, access: ReadWriteMany }
  - expect-claim: { name: bound, phase: Bound }
  - expect-event: { claim: waiting, reason: ProvisioningFailed }

  - as-agent: { on: a, create: *volume }
  - as-agent: { on: b, create: *volume, denied: its own node's PVs }
  - as-agent:
      on: a
      create:
        apiVersion: v1
        kind: PersistentVolume
        metadata: { name: $(NAMESPACE) }
        spec: { accessModes: [ReadWriteOnce], capacity: { storage: 1Mi }, nodeAffinity: *on-a, hostPath: { path: /tmp } }
      denied: only PVs of the driver croft.local

  - as-agent: { on: b, volume: bound, merge: { spec: { capacity: { storage: 9Mi } } } }
  - as-agent: { on: a, volume: bound, merge: { spec: { capacity: { storage: 9Mi } } }, denied: its own node's PVs }
  - as-agent: { on: a, volume: bound, denied: its own node's PVs }
  - as-agent: { on: b, volume: bound, merge: { spec: { claimRef: null } }, denied: only a PV's size }

  - as-agent: { on: b, claim: waiting, merge: *hand-back }
  - as-agent: { on: a, claim: waiting, merge: *hand-back, denied: its own node's claims }
  - as-agent: { on: a, claim: bound, merge: *hand-back, denied: its own node's claims }
  - as-agent: { on: a, claim: bound, denied: cannot delete }
  - as-agent: { on: b, claim: waiting, merge: { spec: { volumeName: x } }, denied: only hand a claim back }

  - as-agent:
      on: a
      create:
        apiVersion: storage.k8s.io/v1
        kind: CSIStorageCapacity
        metadata: { name: x, namespace: croft, labels: { topology.croft.local/node: $(NODE_a) } }
        storageClassName: local
        nodeTopology: { matchLabels: { topology.croft.local/node: $(NODE_b) } }
      denied: its own node's capacity
