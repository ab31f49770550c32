# yaml-language-server: $schema=../schema.json
about: With placement consumer, a clone and a restore of each kind are made on the node that was chosen for them, and the source stays as it is.
tags: [clone, snapshot]
nodes: { a: {}, b: {} }
steps:
  - class: { name: near, parameters: { placement: consumer } }
  - class: { name: isolated, parameters: { placement: consumer, isolation: image } }
  - claim: { name: files, size: 8Mi, class: near, node: a }
  - claim: { name: raw, size: 8Mi, class: near, node: a, block: true }
  - claim: { name: own, size: 300Mi, class: isolated, node: a }
  - expect-claim: { name: files, phase: Bound }
  - expect-claim: { name: raw, phase: Bound }
  - expect-claim: { name: own, phase: Bound }
  - write: { claim: files, path: data, size: 1Mi }
  - write: { claim: raw, size: 1Mi }
  - write: { claim: own, path: data, size: 1Mi }
  - snapshot: { name: first, claim: own }

  - claim: { name: files-copy, size: 16Mi, class: near, from: files, node: b }
  - claim: { name: raw-copy, size: 16Mi, class: near, from: raw, node: b, block: true }
  - claim: { name: restored, size: 320Mi, class: isolated, restore: first, node: b }
  - claim: { name: beside, size: 8Mi, class: near, from: files, node: a }
  - expect-claim: { name: files-copy, phase: Bound, node: b, capacity: 16Mi, within: 2m }
  - expect-claim: { name: raw-copy, phase: Bound, node: b, capacity: 16Mi, within: 2m }
  - expect-claim: { name: restored, phase: Bound, node: b, capacity: 320Mi, within: 2m }
  - expect-claim: { name: beside, phase: Bound, node: a }
  - verify: { claim: files-copy, path: data }
  - verify: { claim: raw-copy }
  - verify: { claim: restored, path: data }
  - expect-quota: { claim: files-copy, limit: 16Mi, used: { at-least: 1Mi } }
  - delete: { claim: files }
