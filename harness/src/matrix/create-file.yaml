steps:
  - class: { name: own, parameters: { isolation: ISOLATION } }
  # ARM
  - claim: { name: data, size: SMALL, class: own, block: BLOCK, node: a }
  # CRASH
  - expect-claim: { name: data, phase: Bound, node: a, capacity: SMALL }
  - expect-quota: { claim: data, limit: SMALL, used: { at-least: SMALL }, within: 0 }
  - expect-volume: { claim: data, loops: 0 }
  # block: - on-node: { node: a, run: 'head -c 4M /dev/zero | cmp - "/var/lib/croft/volumes/$VOLUME_data/image"' }
  - write: { claim: data, ON_NODE, size: 1Mi }
  - verify: { claim: data, ON_NODE }
  # isolated: - on-node: { node: a, run: 'xfs_db -r -c sb -c "addr rootino" -c "print core.mode" "/var/lib/croft/volumes/$VOLUME_data/image"', output: core.mode = 040777 }
  - expect-pool: { node: a, volumes: 1, promised: SMALL, within: 0 }
