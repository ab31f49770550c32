# yaml-language-server: $schema=../schema.json
about: Snapshots outlive a lost etcd. The plugin lists, recovers and purges them, and metrics count them.
tags: [snapshot, operate, crash, slow]
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }
  - snapshot: { name: wanted, claim: data }
  - snapshot: { name: retained, claim: data, policy: Retain }
  - delete: { kind: VolumeSnapshot, name: retained }
  - delete: { kind: VolumeSnapshotContent, name: $(CONTENT_retained) }
  - delete: { claim: data }
  - expect-volume: { claim: data, on-disk: false }
  - expect-croft: { args: [snapshots], contains: [wanted, Ready, Retained] }
  - croft: { args: [purge, $(SNAPSHOT_wanted), --yes], status: 1, contains: wanted }

  - wipe-etcd: {}
  - install: {}
  - expect-croft: { args: [snapshots, -A], contains: [$(SNAPSHOT_wanted), Orphaned] }
  - croft: { args: [recover, --yes], status: 1, contains: install the snapshot CRDs }
  - install-snapshot-api: {}
  - expect-metric: { node: a, from: agent, name: croft_pool_snapshots, labels: { state: ready }, value: 2 }
  - expect-metric: { node: a, from: agent, name: croft_pool_snapshot_bytes, value: { at-least: 2Mi, at-most: 3Mi } }
  - croft: { args: [recover, --dry-run], contains: $(SNAPSHOT_wanted), lacks: [$(SNAPSHOT_retained), Nothing to recover] }
  - croft: { args: [recover, --yes], contains: created VolumeSnapshot $(NAMESPACE)/wanted }
  - expect-snapshot: { name: wanted, ready: true, size: 8Mi }
  - claim: { name: copy, size: 8Mi, restore: wanted }
  - expect-claim: { name: copy, phase: Bound }
  - verify: { claim: copy, path: file }

  - croft: { args: [purge, $(SNAPSHOT_retained), --dry-run] }
  - expect-snapshot: { name: retained, on-disk: true }
  - croft: { args: [purge, $(SNAPSHOT_retained), --yes] }
  - expect-snapshot: { name: retained, on-disk: false, within: 0 }
  - expect-metric: { node: a, from: agent, name: croft_pool_snapshots, labels: { state: ready }, value: 1 }
