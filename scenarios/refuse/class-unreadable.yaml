# yaml-language-server: $schema=../schema.json
about: A PVC whose StorageClass the agent may not read says so, counts as a failure, and binds once the permission is restored.
tags: [refuse, slow]
steps:
  # The lab reinstalls the chart after a scenario that sets values. That repairs the role if a step fails.
  - install: { values: { storageCapacity: true } }
  - patch:
      kind: ClusterRole
      name: croft
      merge:
        rules:
          - { apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims, events], verbs: [get, list, watch, create] }
          - { apiGroups: [storage.k8s.io], resources: ["*"], verbs: [list, watch] }
  - claim: { name: data, size: 8Mi, node: a }
  - expect-event: { claim: data, reason: ProvisioningFailed, contains: cannot read the StorageClass }
  - expect-metric:
      node: a
      name: croft_operation_failures_total
      labels: { operation: provision, reason: api }
      value: { at-least: 1 }
  - install: {}
  - expect-claim: { name: data, phase: Bound }
