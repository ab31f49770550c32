# caught: step 4 of 4
# caught: the PV cannot be read while the API server is stopped
about: A PV that was seen earlier does not stand in for one that cannot be read.
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - stop-api: {}
  - expect-volume: { claim: data, phase: Bound, within: 0 }
