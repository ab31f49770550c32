# yaml-language-server: $schema=../schema.json
about: An agent's token can touch no role or StorageClass that is not built in, and can grant nothing to anyone.
tags: [security]
anchors:
  - &built-in { croft.local/builtin: "true" }
  - &everyone [{ apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated" }]
steps:
  - class: { name: theirs }
  - as-agent: { on: a, class: theirs, denied: only objects labelled }
  - as-agent: { on: a, class: theirs, merge: { metadata: { labels: *built-in } }, denied: only objects labelled }
  - as-agent: { on: a, class: local, merge: { mountOptions: [ro] }, denied: the chart's storageClasses }
  - as-agent: { on: a, kind: ClusterRole, name: view, denied: only objects labelled }
  - as-agent: { on: a, kind: ClusterRole, name: croft, merge: { rules: null }, denied: cannot patch }
  - as-agent: { on: a, kind: ClusterRoleBinding, name: croft, denied: only objects labelled }

  - as-agent:
      on: a
      kind: ClusterRole
      name: croft-view
      merge: { rules: [{ apiGroups: [""], resources: [persistentvolumes], verbs: [create] }] }
      denied: with the chart's rules
  - as-agent:
      on: a
      kind: ClusterRole
      name: croft-view
      merge: { metadata: { labels: { rbac.authorization.k8s.io/aggregate-to-view: "true" } } }
      denied: no other label
  - as-agent:
      on: a
      create:
        apiVersion: rbac.authorization.k8s.io/v1
        kind: ClusterRoleBinding
        metadata: { name: croft-view, labels: *built-in }
        roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: croft }
        subjects: *everyone
      denied: the chart's viewGroups
  - as-agent:
      on: a
      create:
        apiVersion: rbac.authorization.k8s.io/v1
        kind: ClusterRoleBinding
        metadata: { name: croft-view, labels: *built-in }
        roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: croft-view }
        subjects: *everyone
      denied: the chart's viewGroups

  - as-agent:
      on: a
      kind: CSIDriver
      name: croft.local
      merge: { spec: { tokenRequests: [{ audience: "" }] } }
      denied: no tokens
  - as-agent: { on: a, kind: Namespace, name: croft, merge: { metadata: { labels: { a: b } } }, denied: Pod Security }
  - as-agent: { on: a, kind: Namespace, name: $(NAMESPACE), merge: { metadata: { labels: { a: b } } }, denied: cannot patch }
