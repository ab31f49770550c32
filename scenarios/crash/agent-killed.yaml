# yaml-language-server: $schema=../schema.json
about: Data and limits outlive the agent's process and the pod that wrote them.
tags: [crash]
steps:
  - claim: { name: data, size: 8Mi }
  - pod: { name: first, mounts: { /data: data } }
  - write: { pod: first, path: /data/before, size: 1Mi }
  - kill-agent: { node: a }
  - write: { pod: first, path: /data/after, size: 1Mi }
  - delete: { pod: first }
  - pod: { name: second, mounts: { /data: data } }
  - verify: { pod: second, path: /data/before }
  - verify: { pod: second, path: /data/after }
  - expect-claim: { name: data, capacity: 8Mi }
