# yaml-language-server: $schema=../schema.json
about: An agent that restarts while the API server is down deletes nothing, and resumes when it is back.
tags: [crash]
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }
  - stop-api: {}
  - kill-agent: { node: a }
  - expect-volume: { claim: data, on-disk: true, for: 3s }
  - start-api: {}
  - resize: { claim: data, size: 16Mi }
  - expect-claim: { name: data, capacity: 16Mi, within: 2m }
  - verify: { claim: data, path: file }
