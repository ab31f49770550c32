steps:
  - class: { name: own, parameters: { isolation: ISOLATION } }
  - claim: { name: data, size: SMALL, class: own, block: BLOCK, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, ON_NODE, size: 1Mi }
  # ARM
  - pod: { name: app, USE, wait: false }
  # CRASH
  - expect-pod: { name: app, ready: true, within: 3m }
  - verify: { pod: app, IN_POD }
  - write: { pod: app, IN_POD, size: 2Mi }
  - verify: { claim: data, ON_NODE }
  - expect-volume: { claim: data, loops: 1, within: 0 }
  - expect-quota: { claim: data, limit: SMALL, within: 0 }
  # block: - expect-output: { node: a, run: 'grep -c "/publish/$VOLUME_data/" /proc/1/mountinfo', output: 1, within: 0 }
  # isolated: - expect-output: { node: a, run: 'grep -c "/$VOLUME_data/mount " /proc/1/mountinfo', output: 1, within: 0 }
