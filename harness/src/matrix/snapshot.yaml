steps:
  - class: { name: own, parameters: { isolation: ISOLATION } }
  - claim: { name: data, size: SMALL, class: own, block: BLOCK, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, ON_NODE, size: 1Mi }
  # ARM
  - snapshot: { name: first, claim: data, wait: false }
  # CRASH
  - expect-snapshot: { name: first, ready: true, size: SMALL, within: 2m }
  - verify: { claim: data, ON_NODE }
  - write: { claim: data, ON_NODE, size: 1Mi }
  - claim: { name: copy, size: SMALL, class: own, block: BLOCK, restore: first }
  - expect-claim: { name: copy, phase: Bound }
  - verify: { claim: copy, ON_NODE }
