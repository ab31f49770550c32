# yaml-language-server: $schema=../schema.json
about: A clone whose StorageClass the agent may not read says so, counts as a failure, and binds once the permission is restored.
tags: [refuse, slow]
steps:
  # The lab reinstalls the chart after a scenario that sets values. That repairs the role if a step fails.
  - install: { values: { storageCapacity: true } }
  - claim: { name: source, size: 8Mi, node: a }
  - expect-claim: { name: source, phase: Bound }
  - patch:
      kind: ClusterRole
      name: croft
      merge:
        rules:
          - { apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims, events], verbs: [get, list, watch, create] }
          - { apiGroups: [storage.k8s.io], resources: ["*"], verbs: [list, watch] }
  # A clone always reads its StorageClass live. An empty volume would get it from the watch.
  - claim: { name: data, size: 8Mi, node: a, from: source }
  - expect-event: { claim: data, reason: ProvisioningFailed, contains: cannot read the StorageClass }
  - expect-metric:
      node: a
      name: croft_operation_failures_total
      labels: { operation: provision, reason: api }
      value: { at-least: 1 }
  - install: {}
  - expect-claim: { name: data, phase: Bound }
