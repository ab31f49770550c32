steps:
  - class: { name: own, parameters: { isolation: ISOLATION } }
  - claim: { name: data, size: SMALL, class: own, block: BLOCK, node: a }
  - expect-claim: { name: data, phase: Bound }
  - pod: { name: app, USE }
  - write: { pod: app, IN_POD, size: 1Mi }
  # ARM
  - delete: { pod: app, wait: false }
  # CRASH
  - expect-object: { pod: app, absent: true, within: 3m }
  - expect-output: { node: a, run: 'grep "$VOLUME_data" /proc/1/mountinfo', status: 1 }
  - expect-volume: { claim: data, loops: 0 }
  - verify: { claim: data, ON_NODE }
  - expect-quota: { claim: data, limit: SMALL, within: 0 }
