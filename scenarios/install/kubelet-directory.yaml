# yaml-language-server: $schema=../schema.json
about: One setting, however it is spelt, makes croft work with a kubelet that has another root directory.
tags: [install, slow]
nodes:
  a: { kubelet-dir: /var/lib/k0s/kubelet }
  b: { kubelet-dir: /var/lib/k0s/kubelet }
agent: { kubeletDir: /var/lib//k0s/kubelet/ }
steps:
  - claim: { name: data, size: 8Mi }
  - pod: { name: app, node: a, mounts: { /data: data } }
  - write: { pod: app, path: /data/file, size: 1Mi }
  - verify: { claim: data, path: file }
