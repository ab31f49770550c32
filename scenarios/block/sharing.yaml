# yaml-language-server: $schema=../schema.json
about: Pods share one loop device, and those that ask for read-only cannot write, even if privileged and beside a writer.
tags: [block, slow]
anchors:
  - &read-only { /dev/data: { claim: data, read-only: true } }
steps:
  - claim: { name: data, size: 4Mi, block: true, node: a }
  - expect-claim: { name: data, phase: Bound }
  - pod: { name: writer, devices: { /dev/data: data }, wait: false }
  - pod: { name: second, devices: { /dev/data: data }, wait: false }
  - pod: { name: reader, devices: *read-only, wait: false }
  - pod: { name: root, devices: *read-only, privileged: true }
  - write: { pod: writer, path: /dev/data, size: 2Mi }
  - verify: { pod: second, path: /dev/data }
  - verify: { pod: reader, path: /dev/data }
  - expect-volume: { claim: data, loops: 1 }

  - write: { pod: reader, path: /dev/data, size: 1Mi, fails: EPERM }
  - exec: { pod: root, run: blockdev --setrw /dev/data; blockdev --getro /dev/data, output: 1 }
  - write: { pod: root, path: /dev/data, size: 1Mi, fails: EPERM }
  - verify: { pod: writer, path: /dev/data }

  - resize: { claim: data, size: 8Mi }
  - expect-claim: { name: data, capacity: 8Mi }
  - write: { pod: second, path: /dev/data, size: 8Mi }
  - verify: { pod: root, path: /dev/data }

  # The loop device stays attached until its last pod is gone.
  - delete: { pod: writer, wait: false }
  - delete: { pod: root }
  - expect-object: { pod: writer, absent: true }
  - write: { pod: second, path: /dev/data, size: 1Mi }
  - delete: { pod: second }
  - verify: { pod: reader, path: /dev/data }
  - delete: { pod: reader }
  - expect-volume: { claim: data, loops: 0 }
