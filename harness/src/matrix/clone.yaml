steps:
  - class: { name: own, parameters: { isolation: ISOLATION } }
  - claim: { name: data, size: SMALL, class: own, block: BLOCK, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, ON_NODE, size: 1Mi }
  # directory: - write: { claim: data, path: second, size: 64Ki }
  # ARM
  - claim: { name: copy, size: LARGE, class: own, block: BLOCK, from: data }
  # CRASH
  - expect-claim: { name: copy, phase: Bound, node: a, capacity: LARGE }
  - expect-quota: { claim: copy, limit: LARGE, used: { at-least: 1Mi }, within: 0 }
  - expect-volume: { claim: copy, loops: 0 }
  - verify: { claim: data, ON_NODE }
  - write: { claim: data, ON_NODE, size: 1Mi }
  # The source PVC can be deleted only if the agent has removed the finalizer that protects it.
  - delete: { claim: data }
  - verify: { claim: copy, ON_NODE }
  # directory: - verify: { claim: copy, path: second }
  # directory: - expect-quota: { claim: copy, inodes: 3, within: 0 }
  # isolated: - expect-output: { node: a, run: 'xfs_db -r -c sb -c "print dblocks" "/var/lib/croft/volumes/$VOLUME_copy/image"', output: dblocks = 102400, within: 0 }
  - expect-pool: { node: a, volumes: 1, promised: LARGE }
