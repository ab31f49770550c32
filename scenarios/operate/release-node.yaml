# yaml-language-server: $schema=../schema.json
about: Releasing a dead node lets a StatefulSet rebuild elsewhere, and if the node returns, its data is listed as orphaned and is intact.
tags: [operate, crash, slow]
nodes: { a: {}, b: {} }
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
  - claim: { name: data-db-0, size: 8Mi, node: b }
  - claim: { name: idle, size: 8Mi, node: b }
  - apply: *database
  - expect-pod: { name: db-0, ready: true, node: b, within: 2m }
  - write: { pod: db-0, path: /data/file, size: 2Mi }
  - write: { claim: idle, path: file, size: 1Mi }
  - croft: { args: [release-node, $(NODE_b), --yes], status: 1, contains: is alive }

  - power-cut: { node: b }
  - claim: { name: waiting, size: 8Mi, node: b }
  - expect-croft: { args: [release-node, $(NODE_b), --dry-run], contains: its pod db-0, within: 3m }
  - expect-claim: { name: idle, phase: Bound }
  - croft: { args: [release-node, $(NODE_b), --yes], interrupt-at: deleted claim }
  - croft: { args: [release-node, $(NODE_b), --yes], contains: cleared the node selection }
  - expect-volume: { claim: idle, exists: false }
  - expect-pod: { name: db-0, ready: true, node: a, within: 2m }

  - power-on: { node: b }
  - expect-croft: { args: [volumes, --node, $(NODE_b)], contains: Orphaned, lacks: Bound, within: 2m }
  - croft: { args: [recover, -n, $(NAMESPACE), --yes], status: 1, contains: claim $(NAMESPACE)/data-db-0 has the volume }
  - claim: { name: idle, size: 8Mi }
  - expect-claim: { name: idle, phase: Bound, node: b }
  - verify: { claim: idle, path: file }
  - croft: { args: [recover, -n, $(NAMESPACE), --claim, stale, --yes] }
  - claim: { name: stale, size: 8Mi }
  - expect-claim: { name: stale, phase: Bound, node: b }
  - verify: { claim: stale, path: file }
