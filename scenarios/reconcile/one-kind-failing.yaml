# yaml-language-server: $schema=../schema.json
about: A kind of object that cannot be written is reported, blocks no other kind, and is repaired once it can be written.
tags: [reconcile, slow]
alone: true
anchors:
  - &binding { kind: ValidatingAdmissionPolicyBinding, name: $(NAMESPACE) }
steps:
  - apply:
      apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingAdmissionPolicy
      metadata: { name: $(NAMESPACE) }
      spec:
        matchConstraints:
          resourceRules: [{ apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], resources: [clusterroles], operations: [UPDATE] }]
        validations: [{ expression: "!request.userInfo.username.endsWith(':croft')", message: roles are frozen }]
  - apply:
      apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingAdmissionPolicyBinding
      metadata: { name: $(NAMESPACE) }
      spec: { policyName: $(NAMESPACE), validationActions: [Deny] }
  # The API server takes a second to load a policy.
  - expect-object: { kind: ClusterRole, name: croft-view, unchanged: true, for: 3s }
  - patch: { kind: ClusterRole, name: croft-view, merge: { rules: null } }
  - expect-event: { kind: ClusterRole, name: croft-view, reason: ReconcileFailed, contains: roles are frozen }
  - delete: { class: local }
  - expect-object: { class: local, matches: { provisioner: croft.local }, within: 10s }
  - delete: *binding
  - expect-object: { kind: ClusterRole, name: croft-view, matches: { rules: [{ resources: [persistentvolumes] }] }, within: 10s }
