apiVersion: v1
kind: ServiceAccount
metadata:
  name: croft
  namespace: {{ include "croft.namespace" . | quote }}
  labels:
    {{- include "croft.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: croft
  labels:
    {{- include "croft.labels" . | nindent 4 }}
# The admission policy narrows every write below. This role also owns the built-in objects.
rules:
  # Kubernetes lets the agent grant only what it holds itself, so it holds all of croft-view.
  {{- .Files.Get "files/view-rules.json" | fromJsonArray | toYaml | nindent 2 }}
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [create, patch, delete]
  # Patching a claim hands it back to the scheduler, takes a clone or a restore, or protects its source.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers]
    verbs: [create, patch, delete]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattributesclasses]
    verbs: [get]
  {{- $selects := false }}
  {{- range .Values.pools }}{{ if .nodeSelector }}{{ $selects = true }}{{ end }}{{ end }}
  {{- if $selects }}
  # Each agent watches the labels of its own Node, for the pools' nodeSelectors.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  {{- end }}
  # These rules may name kinds that the cluster does not have. The agent watches for their CRD.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [volumesnapshotcontents.snapshot.storage.k8s.io]
    verbs: [list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get, list, watch, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents/status]
    verbs: [patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [croft-view]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ include "croft.namespace" . | quote }}]
    verbs: [get, list, watch{{ if .Values.podSecurityLabels }}, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: croft
  labels:
    {{- include "croft.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: croft
subjects:
  - kind: ServiceAccount
    name: croft
    namespace: {{ include "croft.namespace" . | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: croft
  namespace: {{ include "croft.namespace" . | quote }}
  labels:
    {{- include "croft.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [croft]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [create, patch, delete]
  # Agents publish their keys in these, for clones and restores across nodes.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch, delete]
  {{- if .Values.watchByLabel }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [croft-labeller]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: croft
  namespace: {{ include "croft.namespace" . | quote }}
  labels:
    {{- include "croft.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: croft
subjects:
  - kind: ServiceAccount
    name: croft
    namespace: {{ include "croft.namespace" . | quote }}
