# yaml-language-server: $schema=../schema.json
about: With placement consumer, a clone of a volume in use waits for its pod, and is made where the scheduler puts that.
tags: [clone, slow]
nodes: { a: {}, b: {} }
steps:
  - class: { name: near, parameters: { placement: consumer, maxPause: 1m } }
  - claim: { name: data, size: 16Mi, class: near }
  - pod: { name: primary, node: a, mounts: { /data: data } }
  - write: { pod: primary, path: /data/kept, size: 2Mi }
  - claim: { name: copy, size: 16Mi, class: near, from: data }
  - expect-claim: { name: copy, phase: Pending, for: 5s }
  - pod: { name: replica, node: b, mounts: { /data: copy } }
  - verify: { pod: replica, path: /data/kept }
  - expect-metric: { node: a, name: croft_operation_duration_seconds_count, labels: { operation: send }, value: { at-least: 1 } }
