# yaml-language-server: $schema=../schema.json
about: Uninstalling deletes no data and leaves no built-in object, and a new installation serves the same volumes.
tags: [install, reclaim]
agent: { viewGroups: [operators] }
steps:
  - expect-object: { kind: ClusterRoleBinding, name: croft-view, matches: { roleRef: { name: croft-view } } }
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: file, size: 1Mi }

  - uninstall: {}
  - expect-object: { class: local, absent: true }
  - expect-object: { kind: CSIDriver, name: croft.local, absent: true }
  - expect-object: { kind: ClusterRole, name: croft-view, absent: true }
  - expect-object: { kind: ClusterRoleBinding, name: croft-view, absent: true }
  - expect-volume: { claim: data, phase: Bound, on-disk: true }

  - install: {}
  - pod: { name: app, mounts: { /data: data } }
  - verify: { pod: app, path: /data/file }
  - expect-object: { class: local, matches: { provisioner: croft.local } }
