# yaml-language-server: $schema=../schema.json
about: An agent's token can report and release its own node's snapshots, and can neither take over nor redirect another node's.
tags: [security, snapshot]
nodes: { a: {}, b: {} }
anchors:
  - &policy croft-snapshots
  - &bound { kind: VolumeSnapshotContent, name: $(CONTENT_bound) }
  - &unclaimed { kind: VolumeSnapshotContent, name: $(NAMESPACE)-unclaimed }
  - &foreign { kind: VolumeSnapshotContent, name: $(NAMESPACE)-foreign }
  - &content { apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent }
  - &of-nothing { deletionPolicy: Retain, source: { volumeHandle: absent }, volumeSnapshotRef: { namespace: $(NAMESPACE), name: absent } }
  - &for-a { metadata: { annotations: { croft.local/node: $(NODE_a) } } }
  - &unready { status: { readyToUse: false } }
  - &class { apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, driver: croft.local, deletionPolicy: Delete }
steps:
  - claim: { name: data, size: 8Mi, node: b }
  - expect-claim: { name: data, phase: Bound }
  - snapshot: { name: bound, claim: data }
  - apply: { <<: *content, metadata: { name: $(NAMESPACE)-unclaimed }, spec: { <<: *of-nothing, driver: croft.local } }
  - apply: { <<: *content, metadata: { name: $(NAMESPACE)-foreign }, spec: { <<: *of-nothing, driver: other.example.com } }

  - as-agent: { <<: *bound, on: b, subresource: status, merge: *unready }
  - as-agent: { <<: *bound, on: b, merge: { metadata: { finalizers: null } } }
  - as-agent: { <<: *bound, on: a, subresource: status, merge: *unready, denied: *policy }
  - as-agent: { <<: *bound, on: a, merge: { metadata: { finalizers: null } }, denied: *policy }
  - as-agent: { <<: *bound, on: a, merge: *for-a, denied: *policy }
  - as-agent: { <<: *bound, on: b, merge: *for-a, denied: *policy }
  - as-agent: { <<: *bound, on: a, subresource: status, merge: { status: { snapshotHandle: x@$(NODE_a) } }, denied: *policy }
  - as-agent: { <<: *bound, on: b, subresource: status, merge: { status: { snapshotHandle: x@$(NODE_b) } }, denied: *policy }
  - as-agent: { <<: *bound, on: b, merge: { spec: { deletionPolicy: Retain } }, denied: *policy }
  - as-agent:
      <<: *bound
      on: b
      merge: { metadata: { annotations: { snapshot.storage.kubernetes.io/volumesnapshot-being-deleted: "yes" } } }
      denied: *policy
  - as-agent: { <<: *bound, on: b, denied: cannot delete }

  - as-agent: { <<: *unclaimed, on: a, merge: *for-a }
  - as-agent: { <<: *unclaimed, on: b, merge: *for-a, denied: *policy }
  - as-agent: { <<: *unclaimed, on: a, subresource: status, merge: *unready, denied: *policy }
  - as-agent: { <<: *foreign, on: a, merge: *for-a, denied: *policy }

  - as-agent: { on: a, create: { <<: *class, metadata: { name: another } }, denied: croft-built-in }
  - as-agent: { on: a, kind: VolumeSnapshotClass, name: local, merge: { parameters: { maxPause: 1h } }, denied: croft-built-in }
