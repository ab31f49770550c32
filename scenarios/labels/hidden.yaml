# yaml-language-server: $schema=../schema.json
about: With watchByLabel, a PV or a clone that cannot be labelled is hidden from its node, and that delays a deletion but loses and strands no volume.
tags: [labels, reclaim, slow]
agent: { watchByLabel: true }
anchors:
  - &on-a
    required:
      nodeSelectorTerms:
        - matchExpressions: [{ key: topology.croft.local/node, operator: In, values: [$(NODE_a)] }]
  - &hidden { croft.local/watched-by: elsewhere, refuse-changes: $(NAMESPACE) }
steps:
  - apply:
      apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingAdmissionPolicy
      metadata: { name: $(NAMESPACE) }
      spec:
        matchConstraints:
          objectSelector: { matchLabels: { refuse-changes: $(NAMESPACE) } }
          resourceRules: [{ apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [persistentvolumes, persistentvolumeclaims] }]
        validations:
          - expression: "!request.userInfo.username.startsWith('system:serviceaccount:croft:')"
            message: refused by the scenario
  - apply:
      apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingAdmissionPolicyBinding
      metadata: { name: $(NAMESPACE) }
      spec: { policyName: $(NAMESPACE), validationActions: [Deny] }
  - class: { name: briefly, parameters: { keepDeletedFor: 10s } }
  - claim: { name: shared, size: 8Mi, node: a }
  - claim: { name: mislabelled, size: 8Mi, node: a }
  - claim: { name: expiring, size: 8Mi, class: briefly, node: a }
  - claim: { name: source, size: 8Mi, node: a }
  - claim: { name: cloned, size: 8Mi, node: a }
  - claim: { name: bystander, size: 8Mi, node: a }
  - expect-claim: { name: shared, phase: Bound }
  - expect-claim: { name: mislabelled, phase: Bound }
  - expect-claim: { name: expiring, phase: Bound }
  - expect-claim: { name: source, phase: Bound }
  - expect-claim: { name: cloned, phase: Bound }
  # The API server takes a moment to enforce a new policy.
  - expect-claim: { name: bystander, phase: Bound, within: 1m, for: 3s }
  - write: { claim: shared, path: file, size: 1Mi }
  - write: { claim: expiring, path: file, size: 1Mi }

  - apply:
      apiVersion: v1
      kind: PersistentVolume
      metadata: { name: $(NAMESPACE)-twin, labels: *hidden }
      spec:
        accessModes: [ReadWriteOnce]
        capacity: { storage: 8Mi }
        csi: { driver: croft.local, volumeHandle: $(VOLUME_shared) }
        nodeAffinity: *on-a
  - apply:
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: { name: copy, labels: *hidden }
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: local
        resources: { requests: { storage: 8Mi } }
        dataSource: { kind: PersistentVolumeClaim, name: source }
  - patch: { volume: mislabelled, merge: { metadata: { labels: *hidden } } }
  - expect-event: { volume: mislabelled, reason: LabellingFailed, contains: refused by the scenario }
  - delete: { claim: shared }
  - delete: { claim: mislabelled }
  - delete: { claim: source }
  - delete: { claim: bystander }
  - expect-volume: { claim: bystander, exists: false, on-disk: false }

  # What loses its label looks deleted to its node, even just after a release was checked.
  - patch: { kind: PersistentVolume, name: $(NAMESPACE)-twin, merge: { metadata: { labels: { refuse-changes: null } } } }
  - expect-event: { volume: shared, reason: VolumeFailedDelete, contains: another PV names it too }
  - patch: { kind: PersistentVolume, name: $(NAMESPACE)-twin, merge: { metadata: { labels: *hidden } } }
  - claim: { name: too-small, size: 4Mi, from: cloned }
  - delete: { claim: cloned }
  - expect-event: { volume: cloned, reason: CloningProtection }
  - patch: { claim: too-small, merge: { metadata: { labels: *hidden } } }

  # Someone makes a PV to get a deleted volume back, before it expires.
  - delete: { claim: expiring }
  - expect-volume: { claim: expiring, exists: false, on-disk: true }
  - apply:
      apiVersion: v1
      kind: PersistentVolume
      metadata: { name: $(NAMESPACE)-rescue, labels: *hidden }
      spec:
        accessModes: [ReadWriteOnce]
        capacity: { storage: 8Mi }
        csi: { driver: croft.local, volumeHandle: $(VOLUME_expiring) }
        nodeAffinity: *on-a
  - expect-volume: { claim: expiring, on-disk: true, for: 65s }
  - expect-event: { volume: shared, reason: VolumeDelete, contains: until the labeller has checked }
  - expect-volume: { claim: shared, phase: Released, on-disk: true }
  - expect-volume: { claim: mislabelled, phase: Released, on-disk: true }
  - expect-volume: { claim: source, phase: Released, on-disk: true }
  - expect-volume: { claim: cloned, phase: Released, on-disk: true }
  - delete: { claim: too-small }
  - expect-volume: { claim: cloned, exists: false, on-disk: false }

  - delete: { kind: ValidatingAdmissionPolicyBinding, name: $(NAMESPACE) }
  - expect-object: { kind: PersistentVolumeClaim, name: copy, matches: { status: { phase: Bound } } }
  - expect-volume: { claim: source, exists: false, on-disk: false }
  - expect-volume: { claim: mislabelled, exists: false, on-disk: false }
  - verify: { claim: shared, path: file }
  - verify: { claim: expiring, path: file }
  - delete: { kind: PersistentVolume, name: $(NAMESPACE)-twin }
  - delete: { kind: PersistentVolume, name: $(NAMESPACE)-rescue }
  - expect-volume: { claim: shared, exists: false, on-disk: false }
  - expect-volume: { claim: expiring, on-disk: false, within: 90s }
