# yaml-language-server: $schema=../schema.json
about: With its Controller service on, the agent passes csi-sanity for mounts and for block devices, and a PVC's data is unharmed.
tags: [csi, slow]
agent: { csiController: true }
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 1Mi }
  - csi-sanity: { node: a }
  - csi-sanity: { node: a, block: true }
  - verify: { claim: data, path: kept }
  - expect-pool: { node: a, volumes: 1, promised: 8Mi }
