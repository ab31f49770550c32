# yaml-language-server: $schema=../schema.json
about: A request to create a PV that is never answered is given up, and made again.
tags: [lab, crash, slow]
steps:
  - hold-requests: { node: a, matching: POST /api/v1/persistentvolumes }
  - claim: { name: data, size: 8Mi, node: a }
  - expect-volume: { claim: data, on-disk: true }
  - expect-claim: { name: data, phase: Pending, for: 5s }
  - answer-requests: { node: a }
  - expect-claim: { name: data, phase: Bound, within: 2m }
  - expect-quota: { claim: data, limit: 8Mi }
