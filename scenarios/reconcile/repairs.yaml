# yaml-language-server: $schema=../schema.json
about: Built-in objects are re-created, repaired and pruned within 10 s, and at rest nothing is written.
tags: [reconcile]
alone: true
steps:
  - delete: { class: local }
  - expect-object: { class: local, matches: { provisioner: croft.local }, within: 10s }
  - patch: { class: local, merge: { allowVolumeExpansion: false, mountOptions: [ro] } }
  - expect-object: { class: local, matches: { allowVolumeExpansion: true, mountOptions: null }, within: 10s }
  - patch: { kind: CSIDriver, name: croft.local, merge: { spec: { podInfoOnMount: true } } }
  - expect-object: { kind: CSIDriver, name: croft.local, matches: { spec: { podInfoOnMount: false } }, within: 10s }
  - patch: { kind: ClusterRole, name: croft-view, merge: { rules: null } }
  - expect-object:
      kind: ClusterRole
      name: croft-view
      matches: { rules: [{ resources: [persistentvolumes], verbs: [get, list, watch] }] }
      within: 10s
  - patch: { kind: Namespace, name: croft, merge: { metadata: { labels: { pod-security.kubernetes.io/enforce: null } } } }
  - expect-object:
      kind: Namespace
      name: croft
      matches: { metadata: { labels: { pod-security.kubernetes.io/enforce: privileged } } }
      within: 10s

  - apply:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata: { name: $(NAMESPACE)-stale, labels: { croft.local/builtin: "true" } }
  - expect-object: { kind: ClusterRole, name: $(NAMESPACE)-stale, absent: true, within: 10s }

  - expect-object: { class: local, unchanged: true, for: 4s }
  - expect-object: { kind: CSIDriver, name: croft.local, unchanged: true, for: 1s }
  - expect-object: { kind: ClusterRole, name: croft-view, unchanged: true, for: 1s }
  - expect-object: { kind: Namespace, name: croft, unchanged: true, for: 1s }
