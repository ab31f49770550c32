# yaml-language-server: $schema=../schema.json
about: A resize that cannot fit says what would, changes nothing, and succeeds once the request is lowered.
tags: [expand]
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - resize: { claim: data, size: 1Pi }
  - expect-event: { claim: data, reason: VolumeResizeFailed, contains: the largest size that fits }
  - expect-object:
      claim: data
      matches:
        status:
          capacity: { storage: 8Mi }
          allocatedResourceStatuses: { storage: ControllerResizeInfeasible }
          conditions: [{ type: ControllerResizeError, status: "True" }]
  - resize: { claim: data, size: 16Mi }
  - expect-claim: { name: data, capacity: 16Mi }
  - expect-object: { claim: data, matches: { status: { allocatedResourceStatuses: null, conditions: [] } } }
