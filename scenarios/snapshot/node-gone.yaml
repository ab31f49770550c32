# yaml-language-server: $schema=../schema.json
about: A snapshot that a dead node will never take does not hold up release-node, and purge lets the objects of its other snapshots go.
tags: [snapshot, operate, crash, slow]
nodes: { a: {}, b: {} }
steps:
  - claim: { name: data, size: 8Mi, node: b }
  - expect-claim: { name: data, phase: Bound }
  - snapshot: { name: taken, claim: data }
  - power-cut: { node: b }
  - snapshot: { name: late, claim: data, wait: false }
  - expect-object: { claim: data, matches: { metadata: { finalizers: [snapshot.storage.kubernetes.io/pvc-as-source-protection] } } }
  - expect-croft: { args: [release-node, $(NODE_b), --dry-run], contains: purge $(SNAPSHOT_taken), within: 3m }
  - croft: { args: [release-node, $(NODE_b), --yes], contains: released }
  - expect-object: { claim: data, absent: true }
  - delete: { kind: VolumeSnapshot, name: late }
  - croft: { args: [purge, $(SNAPSHOT_taken), --yes], contains: leave the data }
  - expect-object: { kind: VolumeSnapshot, name: taken, absent: true }

  - power-on: { node: b }
  - expect-croft: { args: [snapshots, -A], contains: [$(SNAPSHOT_taken), Orphaned], within: 3m }
  - croft: { args: [purge, $(SNAPSHOT_taken), --yes] }
  - croft: { args: [purge, $(VOLUME_data), --yes] }
