# yaml-language-server: $schema=../schema.json
about: After release-node on a dead node a StatefulSet rebuilds elsewhere, and if the node returns, its data is intact, as orphaned volumes and an unpublished static disk.
tags: [operate, crash, slow]
nodes:
  a: {}
  b:
    disks:
      dir: { size: 320Mi, path: /mnt/disks/dir }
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
  - expect-object: { kind: PersistentVolume, name: $(DISK_dir), matches: { status: { phase: Available } } }
  - claim: { name: disk, size: 1Mi, class: local-disks, spec: { volumeName: $(DISK_dir) } }
  - apply: *database
  - expect-pod: { name: db-0, ready: true, node: b, within: 2m }
  - write: { pod: db-0, path: /data/file, size: 2Mi }
  - write: { claim: idle, path: file, size: 1Mi }
  - expect-volume: { claim: disk, phase: Bound, reclaim: Delete }
  - write: { claim: disk, path: file, size: 1Mi }
  - croft: { args: [release-node, $(NODE_b), --yes], status: 1, contains: is alive }

  - power-cut: { node: b }
  - claim: { name: waiting, size: 8Mi, node: b }
  - expect-croft: { args: [release-node, $(NODE_b), --dry-run], contains: its pod db-0, within: 3m }
  - expect-claim: { name: idle, phase: Bound }
  - croft: { args: [release-node, $(NODE_b), --yes], interrupt-at: deleted claim }
  - croft: { args: [release-node, $(NODE_b), --yes], contains: cleared the node selection }
  - expect-volume: { claim: idle, exists: false }
  - expect-volume: { claim: disk, exists: false }
  - expect-object: { claim: disk, absent: true }
  - expect-pod: { name: db-0, ready: true, node: a, within: 2m }

  - power-on: { node: b }
  - expect-croft: { args: [volumes, -A, --node, $(NODE_b)], contains: [Orphaned, Withheld], lacks: Bound, within: 2m }
  - croft: { args: [recover, -n, $(NAMESPACE), --yes], status: 1, contains: claim $(NAMESPACE)/data-db-0 has the volume }
  - claim: { name: idle, size: 8Mi }
  - expect-claim: { name: idle, phase: Bound, node: b }
  - verify: { claim: idle, path: file }
  - croft: { args: [recover, -n, $(NAMESPACE), --claim, stale, --yes] }
  - claim: { name: stale, size: 8Mi }
  - expect-claim: { name: stale, phase: Bound, node: b }
  - verify: { claim: stale, path: file }
  - expect-volume: { claim: disk, exists: false }
  - verify: { claim: disk, path: file }
