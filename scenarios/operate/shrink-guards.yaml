# yaml-language-server: $schema=../schema.json
about: A PVC is not deleted while a pod or a StatefulSet wants it, and a shrink survives a kill after any of its steps.
tags: [operate, slow]
anchors:
  - &database
    apiVersion: apps/v1
    kind: StatefulSet
    metadata: { name: db }
    spec:
      replicas: 1
      podManagementPolicy: Parallel
      selector: { matchLabels: { app: db } }
      template:
        metadata: { labels: { app: db } }
        spec:
          terminationGracePeriodSeconds: 1
          containers:
            - { name: db, image: $(TOOLS_IMAGE), command: [sleep, "3600"], volumeMounts: [{ name: data, mountPath: /data }] }
      volumeClaimTemplates:
        - metadata: { name: data }
          spec: { storageClassName: local, accessModes: [ReadWriteOnce], resources: { requests: { storage: 8Mi } } }
steps:
  - claim: { name: data-db-0, size: 8Mi, node: a }
  - apply: *database
  - expect-pod: { name: db-0, ready: true, within: 2m }
  - write: { pod: db-0, path: /data/file, size: 2Mi }
  - croft: { args: [shrink, data-db-0, 7Mi, --yes, --controller-paused], status: 1, contains: re-created by StatefulSet db }
  - patch: { kind: StatefulSet, name: db, merge: { spec: { replicas: 0 } } }
  - expect-object: { pod: db-0, absent: true }
  - pod: { name: visitor, mounts: { /data: data-db-0 } }
  - croft: { args: [shrink, data-db-0, 7Mi, --yes], status: 1, contains: used by pod visitor }
  - delete: { pod: visitor }
  - expect-croft: { args: [shrink, data-db-0, 7Mi, --dry-run], contains: nothing was changed }
  - expect-quota: { claim: data-db-0, limit: 8Mi }

  - croft: { args: [shrink, data-db-0, 7Mi, --yes], interrupt-at: saved the job }
  - croft: { args: [doctor], status: 1, contains: shrink -n $(NAMESPACE) data-db-0 7Mi again }
  - croft: { args: [shrink, data-db-0, 7Mi, --yes], interrupt-at: lowered the limit }
  - croft: { args: [shrink, data-db-0, 7Mi, --yes] }
  - croft: { args: [shrink, data-db-0, 6Mi, --yes], interrupt-at: set Retain on pvc }
  - croft: { args: [shrink, data-db-0, 6Mi, --yes], interrupt-at: created claim }
  - croft: { args: [shrink, data-db-0, 6Mi, --yes] }
  - expect-volume: { claim: data-db-0, phase: Bound, capacity: 6Mi, reclaim: Delete }

  # The volume fills up after the plan was made.
  - croft: { args: [shrink, data-db-0, 3Mi, --yes], interrupt-at: saved the job }
  - write: { claim: data-db-0, path: late, size: 2Mi }
  - croft: { args: [shrink, data-db-0, 3Mi, --yes], status: 1, contains: the claim is back }
  - expect-volume: { claim: data-db-0, phase: Bound, capacity: 6Mi, reclaim: Delete }
  - patch: { kind: StatefulSet, name: db, merge: { spec: { replicas: 1 } } }
  - expect-pod: { name: db-0, ready: true, within: 2m }
  - verify: { pod: db-0, path: /data/file }
  - verify: { pod: db-0, path: /data/late }
