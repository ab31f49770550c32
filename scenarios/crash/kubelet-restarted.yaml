# yaml-language-server: $schema=../schema.json
about: The agent registers again with a restarted kubelet, with no restart of its own.
tags: [crash]
steps:
  - claim: { name: data, size: 8Mi }
  - restart-kubelet: { node: a }
  - pod: { name: app, mounts: { /data: data } }
  - write: { pod: app, path: /data/file, size: 1Mi }
  - verify: { claim: data, path: file }
