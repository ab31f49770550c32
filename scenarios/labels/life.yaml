# yaml-language-server: $schema=../schema.json
about: With watchByLabel, volumes are provisioned, expanded, cloned and deleted, wrong labels are put right, and either node can be the labeller.
tags: [labels, slow]
nodes: { a: {}, b: {} }
agent: { watchByLabel: true }
anchors:
  - &on-a { metadata: { labels: { croft.local/watched-by: $(NODE_a) } } }
  - &on-b { metadata: { labels: { croft.local/watched-by: $(NODE_b) } } }
  - &unlabelled { metadata: { labels: { croft.local/watched-by: null } } }
steps:
  - claim: { name: data, size: 8Mi }
  - pod: { name: app, node: a, mounts: { /data: data } }
  - write: { pod: app, path: /data/file, size: 1Mi }
  - expect-object: { claim: data, matches: *on-a }
  - expect-object: { volume: data, matches: *on-a }
  - resize: { claim: data, size: 16Mi }
  - expect-claim: { name: data, capacity: 16Mi }
  - delete: { pod: app }
  - claim: { name: copy, size: 16Mi, from: data }
  - expect-claim: { name: copy, phase: Bound, node: a }
  - verify: { claim: copy, path: file }

  - patch: { claim: data, merge: *on-b }
  - patch: { volume: data, merge: *unlabelled }
  - expect-object: { claim: data, matches: *on-a }
  - expect-object: { volume: data, matches: *on-a }
  - verify: { claim: data, path: file }

  # Any agent may write the labels, and nothing else along with them.
  - as-agent: { on: b, volume: data, merge: *on-b }
  - as-agent: { on: b, claim: data, merge: *unlabelled }
  - as-agent: { on: b, volume: data, merge: { metadata: { labels: { other: x } } }, denied: its own node's PVs }
  - as-agent:
      on: b
      volume: data
      merge: { metadata: { labels: { croft.local/watched-by: x } }, spec: { persistentVolumeReclaimPolicy: Retain } }
      denied: its own node's PVs
  - as-agent: { on: b, claim: data, merge: { metadata: { finalizers: null } }, denied: its own node's claims }
  - as-agent:
      on: b
      kind: Lease
      namespace: croft
      name: croft-labeller
      merge: { spec: { holderIdentity: $(NODE_a) } }
      denied: its own

  # Whichever node is the labeller, one of these two stops makes the other take over.
  - stop-agent: { node: a }
  - claim: { name: without-a, size: 8Mi, node: b }
  - expect-claim: { name: without-a, phase: Bound }
  - start-agent: { node: a }
  - stop-agent: { node: b }
  - delete: { claim: data }
  - expect-volume: { claim: data, exists: false, on-disk: false }
  - expect-object: { kind: Lease, namespace: croft, name: croft-labeller, matches: { spec: { holderIdentity: $(NODE_a) } } }
  - start-agent: { node: b }
