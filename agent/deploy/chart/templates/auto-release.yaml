{{- define "croft.releasePolicy" -}}
resources:
  - group: ""
    names: [persistentvolumes, persistentvolumeclaims, pods, configmaps]
variables:
  - name: named
    expression: >-
      variables.old.metadata.?annotations[?'volume.beta.kubernetes.io/storage-class'].orValue(
      variables.old.spec.?storageClassName.orValue('')) in {{ toJson .Values.autoRelease.classes }}
validations:
  - message: only PVs and claims of the classes in autoRelease.classes may be released
    expression: "!variables.kind.startsWith('PersistentVolume') || variables.named"
  - message: a PV may only be set to Retain, and then be deleted
    expression: >-
      variables.kind != 'PersistentVolume' || (request.operation == 'DELETE'
      ? variables.old.spec.persistentVolumeReclaimPolicy == 'Retain'
      : variables.new.spec.persistentVolumeReclaimPolicy == 'Retain'
      && {{ include "croft.unchanged" "metadata.labels metadata.annotations metadata.ownerReferences spec.claimRef spec.capacity spec.nodeAffinity spec.accessModes spec.storageClassName spec.mountOptions" }})
  - message: a claim may only be deleted, or lose its node selection or its protection as a source
    expression: >-
      variables.kind != 'PersistentVolumeClaim' || request.operation == 'DELETE'
      || {{ include "croft.unchanged" "spec metadata.labels metadata.ownerReferences" }}
      && {{ include "croft.sameFinalizersBut" "provisioner.storage.kubernetes.io/cloning-protection snapshot.storage.kubernetes.io/pvc-as-source-protection" }}
      && variables.new.metadata.?annotations.orValue({}).all(key,
      variables.new.metadata.?annotations[?key] == variables.old.metadata.?annotations[?key])
  - message: only a pod that has a claim may be deleted
    expression: >-
      variables.kind != 'Pod'
      || variables.old.spec.?volumes.orValue([]).exists(it, has(it.persistentVolumeClaim) || has(it.ephemeral))
  - message: only the manifests of released volumes may be saved
    expression: >-
      variables.kind != 'ConfigMap' || variables.new.metadata.name.startsWith('croft-released-')
      && variables.new.metadata.?labels[?'croft.local/saved'].orValue('') == 'released'
{{- end }}

{{- /* The name differs from the agents', so that the DaemonSet and the monitors pass it by. */}}
{{- define "croft.releaseLabels" -}}
{{ include "croft.labelsWith" (dict "root" . "name" "croft-release") }}
{{- end }}

{{- if .Values.autoRelease.classes }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: croft-release
  namespace: {{ include "croft.namespace" . | quote }}
  labels:
    {{- include "croft.releaseLabels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: croft-release
  labels:
    {{- include "croft.releaseLabels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: croft-release
  namespace: {{ include "croft.namespace" . | quote }}
  labels:
    {{- include "croft.releaseLabels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: croft-release
  {{- if eq . "Role" }}
  namespace: {{ include "croft.namespace" $ | quote }}
  {{- end }}
  labels:
    {{- include "croft.releaseLabels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ . }}
  name: croft-release
subjects:
  - kind: ServiceAccount
    name: croft-release
    namespace: {{ include "croft.namespace" $ | quote }}
{{- end }}
---
{{ include "croft.policy" (dict "root" . "name" "croft-release" "account" "croft-release" "spec" (include "croft.releasePolicy" .)) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: croft-release
  namespace: {{ include "croft.namespace" . | quote }}
  labels:
    {{- include "croft.releaseLabels" . | nindent 4 }}
spec:
  # Two at once would double the rate.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: croft-release
  template:
    metadata:
      labels:
        {{- include "croft.releaseLabels" . | nindent 8 }}
    spec:
      serviceAccountName: croft-release
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- toYaml .Values.autoRelease.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml .Values.autoRelease.tolerations | nindent 8 }}
      containers:
        - name: release
          image: {{ include "croft.image" . | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - auto-release
            - --namespace={{ include "croft.namespace" . }}
            - --after={{ .Values.autoRelease.after }}
            - --interval={{ .Values.autoRelease.interval }}
            {{- range .Values.autoRelease.classes }}
            - --class={{ . }}
            {{- end }}
          securityContext:
            runAsNonRoot: true
            {{- /* OpenShift assigns a user from the namespace's range, and refuses any other. */}}
            {{- if not (include "croft.onOpenShift" .) }}
            runAsUser: 65532
            {{- end }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
{{- end }}
