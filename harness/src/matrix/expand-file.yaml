steps:
  - class: { name: own, parameters: { isolation: ISOLATION } }
  - claim: { name: data, size: SMALL, class: own, block: BLOCK, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, ON_NODE, size: 2Mi }
  # ARM
  - resize: { claim: data, size: LARGE }
  # CRASH
  - expect-claim: { name: data, capacity: LARGE }
  - expect-volume: { claim: data, capacity: LARGE, loops: 0 }
  - expect-quota: { claim: data, limit: LARGE, used: { at-least: LARGE }, within: 0 }
  - verify: { claim: data, ON_NODE }
  # isolated: - expect-output: { node: a, run: 'xfs_db -r -c sb -c "print dblocks" "/var/lib/croft/volumes/$VOLUME_data/image"', output: dblocks = 102400, within: 0 }
