# yaml-language-server: $schema=../schema.json
about: A pool exists only on the nodes that its nodeSelector matches, an image takes a percentage, and a class keeps to its allowedTopologies.
tags: [disks, pool, capacity, slow]
nodes:
  a: { disks: { nvme: { size: 512Mi, path: /srv/nvme/0 } } }
  b: {}
agent: { logFormat: text }
anchors:
  - &capacity { kind: CSIStorageCapacity, namespace: croft, matches: { storageClassName: fast } }
steps:
  - patch: { node: a, merge: { metadata: { labels: { disk: nvme } } } }
  - install:
      values:
        pools:
          - { name: default, type: filesystem, path: /var/lib/croft }
          # Not even the parent of this path exists on b.
          - { name: nvme, type: filesystem, path: /srv/nvme/0, nodeSelector: { disk: nvme } }
          - { name: share, type: image, path: /mnt/share, size: 10%, nodeSelector: { disk: nvme } }
        storageClasses:
          - { name: local }
          - { name: fast, parameters: { pool: nvme } }
          - name: on-b
            allowedTopologies: [{ matchLabelExpressions: [{ key: topology.croft.local/node, values: [$(NODE_b)] }] }]
  - expect-metric: { node: a, name: croft_pool_healthy, value: 3 }
  - expect-metric: { node: b, name: croft_pool_healthy, value: 1 }
  - expect-metric: { node: b, name: croft_pool_healthy, labels: { pool: nvme }, absent: true, for: 6s }
  - expect-objects: { <<: *capacity, count: 1 }
  - on-node: { node: b, run: 'test ! -e /srv/nvme && test ! -e "/var/lib/$NAMESPACE/images"' }
  - croft: { args: [doctor], lacks: Fault }
  - on-node:
      node: a
      run: |
        total=$(df -B1 --output=size "/var/lib/$NAMESPACE" | tail -1)
        echo $(($(stat -c %s "/var/lib/$NAMESPACE/images/share.img") * 1000 / total + 5)) | cut -c-2
      output: "10"

  - claim: { name: fast, size: 8Mi, spec: { storageClassName: fast } }
  - claim: { name: far, size: 8Mi, spec: { storageClassName: on-b } }
  - pod: { name: app, mounts: { /data: fast } }
  - pod: { name: other, mounts: { /data: far } }
  - expect-claim: { name: fast, node: a, within: 0 }
  - expect-claim: { name: far, node: b, within: 0 }
  - write: { pod: app, path: /data/kept, size: 1Mi }
  - croft: { args: [evacuate, $(NODE_b), --dry-run], contains: outside the allowedTopologies of StorageClass on-b }

  # A label that is taken away strands no volume.
  - patch: { node: a, merge: { metadata: { labels: { disk: null } } } }
  - expect-objects: { <<: *capacity, count: 0 }
  - expect-croft: { args: [pools, nvme, -o, wide], contains: [Retired, its nodeSelector no longer matches] }
  - delete: { pod: app }
  - kill-agent: { node: a }
  - pod: { name: again, mounts: { /data: fast } }
  - verify: { pod: again, path: /data/kept }
  - delete: { pod: again }
  - delete: { claim: fast }
  - expect-metric: { node: a, name: croft_pool_healthy, value: 1 }
