# yaml-language-server: $schema=../schema.json
about: A restarted agent finds a block volume's loop device, to expand and to share it, and a reboot keeps the data.
tags: [block, crash, slow]
steps:
  - claim: { name: data, size: 4Mi, block: true }
  - pod: { name: app, devices: { /dev/data: data } }
  - write: { pod: app, path: /dev/data, size: 4Mi }
  - kill-agent: { node: a }
  - resize: { claim: data, size: 8Mi }
  - expect-claim: { name: data, capacity: 8Mi }
  - verify: { pod: app, path: /dev/data }
  - write: { pod: app, path: /dev/data, size: 8Mi }
  - pod: { name: later, devices: { /dev/data: data } }
  - verify: { pod: later, path: /dev/data }
  - expect-volume: { claim: data, loops: 1, within: 0 }
  - delete: { pod: later }

  - reboot: { node: a }
  - verify: { pod: app, path: /dev/data }
  - expect-volume: { claim: data, loops: 1 }
  - expect-quota: { claim: data, limit: 8Mi }
  - delete: { pod: app }
  - expect-volume: { claim: data, loops: 0 }
