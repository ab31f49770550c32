# yaml-language-server: $schema=../schema.json
about: With watchByLabel, a clone that is created while its source is terminating does not get that source's data.
tags: [labels, clone, slow]
agent: { watchByLabel: true }
steps:
  - claim: { name: source, size: 8Mi, node: a }
  - expect-claim: { name: source, phase: Bound }
  - patch: { claim: source, merge: { metadata: { finalizers: [example.com/in-use] } } }
  - delete: { claim: source, wait: false }
  # Timestamps have whole seconds.
  - expect-volume: { claim: source, phase: Bound, for: 2s }
  - claim: { name: late, size: 8Mi, from: source }
  - expect-event: { claim: late, contains: is being deleted }
  - patch: { claim: source, merge: { metadata: { finalizers: null } } }
  - expect-volume: { claim: source, exists: false, on-disk: false }
  - expect-claim: { name: late, phase: Pending, for: 3s }
