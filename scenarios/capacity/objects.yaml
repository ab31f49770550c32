# yaml-language-server: $schema=../schema.json
about: Each node's published capacity follows its available space, and is deleted with the StorageClass, with the node, or when turned off.
tags: [capacity, slow]
nodes: { a: {}, b: {} }
anchors:
  - &all { kind: CSIStorageCapacity, namespace: croft }
  - &on-a { nodeTopology: { matchLabels: { topology.croft.local/node: $(NODE_a) } } }
  - &on-b { nodeTopology: { matchLabels: { topology.croft.local/node: $(NODE_b) } } }
steps:
  - class: { name: own }
  - expect-objects: { <<: *all, matches: { <<: *on-a, storageClassName: $(NAMESPACE)-own }, count: 1 }
  - on-node:
      node: a
      run: fallocate -l $((($(stat -f -c %a /var/lib/croft) - 3072) * 4096)) /var/lib/croft/filler
      undo: rm -f /var/lib/croft/filler
  - expect-objects: { <<: *all, matches: { <<: *on-a, maximumVolumeSize: "0" }, count: 2 }
  - expect-objects: { <<: *all, matches: { <<: *on-b, maximumVolumeSize: "0" }, count: 0 }
  - on-node: { node: a, run: rm /var/lib/croft/filler }
  - expect-objects: { <<: *all, matches: { maximumVolumeSize: "0" }, count: 0 }

  - delete: { class: own }
  - expect-objects: { <<: *all, matches: { storageClassName: $(NAMESPACE)-own }, count: 0 }
  # Kubernetes collects a deleted Node's pods after about a minute.
  - delete-node: { node: a }
  - expect-objects: { <<: *all, matches: *on-a, count: 0, within: 3m }
  - expect-objects: { <<: *all, matches: *on-b, count: 1 }
  - register-node: { node: a }
  - expect-objects: { <<: *all, matches: *on-a, count: 1 }

  - install: { values: { storageCapacity: false } }
  - expect-objects: { <<: *all, matches: {}, count: 0 }
  - claim: { name: data, size: 8Mi }
  - pod: { name: app, mounts: { /data: data }, wait: false }
  - expect-claim: { name: data, phase: Bound }
