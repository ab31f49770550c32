# yaml-language-server: $schema=../schema.json
about: An evacuation moves what can move, and names a snapshot, a static disk, a retained volume and a volume whose pod is tied to the node. Once those are gone, it finds the node empty.
tags: [move, slow]
nodes:
  a: { disks: { static: { size: 16Mi, format: raw, path: /mnt/blocks/static } } }
  b: {}
anchors:
  - &evacuate [evacuate, $(NODE_a), --keep, 0s, --parallel, "2", --yes]
steps:
  # Clean-up takes this patch back, and with it the cordon.
  - patch: { node: a, merge: { spec: { unschedulable: null } } }
  - class: { name: keep, reclaim: Retain }
  - claim: { name: one, size: 8Mi, node: a }
  - claim: { name: two, size: 8Mi, node: a, block: true }
  - claim: { name: tied, size: 8Mi, node: a }
  - claim: { name: retained, size: 8Mi, node: a, class: keep }
  - pod: { name: tied, node: a, mounts: { /data: tied } }
  - pod: { name: scratch, node: a, mounts: { /data: { claim: scratch-data, ephemeral: 8Mi } } }
  - claim: { name: static, size: 1Mi, class: local-blocks, block: true, spec: { volumeName: $(DISK_static) } }
  - expect-claim: { name: static, phase: Bound }
  - expect-claim: { name: retained, phase: Bound }
  - write: { claim: one, path: kept, size: 1Mi }
  - write: { claim: two, size: 1Mi }
  - write: { claim: tied, path: kept, size: 1Mi }
  - snapshot: { name: first, claim: one }
  - delete: { claim: retained }
  - expect-volume: { claim: retained, phase: Released }

  - croft:
      args: [evacuate, $(NODE_a), --dry-run]
      contains: [Cannot move, a snapshot stays with its node, it is Retained, it is a static disk, it is an ephemeral volume, "claim $(NAMESPACE)/tied: ", move claim $(NAMESPACE)/one]
  - expect-object: { node: a, matches: { spec: { unschedulable: null } }, within: 0 }
  - croft: { args: *evacuate, status: 1, contains: it still has 4 of }
  - expect-object: { node: a, matches: { spec: { unschedulable: true } }, within: 0 }
  - expect-pool: { node: b, volumes: 2, within: 0 }
  - verify: { claim: one, path: kept }
  - verify: { claim: two }
  - expect-pod: { name: tied, ready: true, within: 0 }

  - delete: { pod: tied }
  - delete: { claim: static }
  - expect-volume: { claim: static, phase: Available }
  - delete: { kind: VolumeSnapshot, name: first }
  - expect-snapshot: { name: first, on-disk: false }
  - croft: { args: [purge, $(VOLUME_retained), --yes] }
  - croft: { args: *evacuate, contains: holds nothing that a claim needs }
  - verify: { claim: tied, path: kept }
  - delete: { pod: scratch }
  - expect-pool: { node: a, volumes: 0 }
