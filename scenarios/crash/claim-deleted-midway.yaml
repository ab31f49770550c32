# yaml-language-server: $schema=../schema.json
about: A volume whose PVC is deleted before it has a PV is rolled back, across a kill of the agent.
tags: [crash, reclaim, slow]
steps:
  - arm-crash: { node: a, point: create-record-completed }
  - claim: { name: data, size: 8Mi, node: a }
  - expect-volume: { claim: data, exists: false, on-disk: true }
  - delete: { claim: data }
  - kill-agent: { node: a, at: create-record-completed }
  - expect-volume: { claim: data, exists: false, on-disk: false }
