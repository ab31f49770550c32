{{- define "croft.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{/*
An object's labels. It takes `root`, `name` if that is not croft, and the user's `extra` labels.
The chart's own labels win, since selectors depend on them.
*/}}
{{- define "croft.labelsWith" -}}
{{- $own := dict
  "app.kubernetes.io/name" (.name | default "croft")
  "app.kubernetes.io/instance" .root.Release.Name
  "app.kubernetes.io/version" .root.Chart.AppVersion }}
{{- toYaml (mergeOverwrite (dict) (.root.Values.commonLabels | default dict) (.extra | default dict) $own) }}
{{- end }}

{{- define "croft.labels" -}}
{{ include "croft.labelsWith" (dict "root" .) }}
{{- end }}

{{/* The agent's container image. The value `image` is a whole reference, or a map of its parts. */}}
{{- define "croft.image" -}}
{{- $image := .Values.image | default dict }}
{{- if kindIs "string" $image }}
  {{- $image }}
{{- else }}
  {{- required "set image to the reference of the agent's image, or set image.repository" $image.repository }}
  {{- if or $image.tag (not $image.digest) }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
  {{- with $image.digest }}@{{ . }}{{ end }}
{{- end }}
{{- end }}

{{/* Renders "true" on OpenShift, and otherwise nothing. */}}
{{- define "croft.onOpenShift" -}}
{{- $setting := toString .Values.openshift }}
{{- if or (eq $setting "true") (and (ne $setting "false") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end }}
{{- end }}

{{/* Renders "true" if Jobs clean static disks, and otherwise nothing. */}}
{{- define "croft.cleansInJobs" -}}
{{- if and (include "croft.discovers" .) .Values.discovery.settings.useJobForCleaning }}true{{ end }}
{{- end }}

{{- define "croft.discovers" -}}
{{- if .Values.discovery.classes }}true
{{- else if .Values.discovery.configMap }}{{ fail "list the folders of discovery.configMap in discovery.classes" }}
{{- end }}
{{- end }}

{{- define "croft.config" -}}
kubeletDir: {{ clean .Values.kubeletDir | quote }}
stateDir: {{ clean .Values.stateDir | quote }}
hostRoot: /host
{{- if include "croft.discovers" . }}
discoveryDir: /etc/provisioner/config
{{- end }}
{{- with .Values.importFolders }}
importRoot: /import
importFolders: {{ toJson . }}
{{- end }}
{{- with .Values.maxKeepDeletedFor }}
{{- if ne . "0s" }}
maxKeepDeletedFor: {{ . }}
{{- end }}
{{- end }}
{{- if .Values.watchByLabel }}
watchByLabel: true
{{- end }}
{{ toYaml (pick .Values "pools" "storageClasses" "viewGroups" "podSecurityLabels" "storageCapacity" "scan" "csiController" "logFormat") }}
{{- end }}

{{/*
The host folders to mount under /host, as a map from path to hostPath type and propagation.

A pool is reached through the parent of its mount point: a container that mounted the disk itself
would keep it after the host unmounted it. The parent is never created, since it may lie under a disk
that is not mounted yet. A folder inside another is left out, because nested mounts multiply. Mounts
travel back to the host only from a folder in which the agent mounts an image or a disk.

The parent of a pool with a nodeSelector may be missing on other nodes, where it would keep the agent
from starting. Such a pool is reached through a folder that every node has.
*/}}
{{- define "croft.hostFolders" -}}
{{- $wanted := dict (clean .Values.stateDir) "DirectoryOrCreate" }}
{{- range .Values.pools }}
  {{- $parent := dir (clean (.mountPoint | default .path)) }}
  {{- if .nodeSelector }}
    {{- $everywhere := "/" }}
    {{- range list "/mnt" "/var" "/var/lib" }}
      {{- if hasPrefix (printf "%s/" .) (printf "%s/" $parent) }}{{ $everywhere = . }}{{ end }}
    {{- end }}
    {{- $parent = $everywhere }}
  {{- end }}
  {{- $_ := set $wanted $parent "Directory" }}
{{- end }}
{{- $outermost := dict }}
{{- range $path, $type := $wanted }}
  {{- $nested := false }}
  {{- range $other, $_ := $wanted }}
    {{- if and (ne $other $path) (hasPrefix (printf "%s/" (trimSuffix "/" $other)) $path) }}
      {{- $nested = true }}
    {{- end }}
  {{- end }}
  {{- if not $nested }}
    {{- $propagation := "HostToContainer" }}
    {{- range $.Values.pools }}
      {{- if and (ne .type "filesystem") (hasPrefix (printf "%s/" (trimSuffix "/" $path)) (clean .path)) }}
        {{- $propagation = "Bidirectional" }}
      {{- end }}
    {{- end }}
    {{- $_ := set $outermost $path (dict "type" $type "propagation" $propagation) }}
  {{- end }}
{{- end }}
{{- /* The links to disks are in the host's /dev. The container's own is a copy without them. */}}
{{- if not (hasKey $outermost "/") }}
  {{- $_ := set $outermost "/dev" (dict "type" "Directory" "propagation" "None") }}
{{- end }}
{{- toJson $outermost }}
{{- end }}

{{/*
An admission policy that applies to one account alone, and its binding. It takes `root`, `name`,
`account` if that is not the agent's, and `spec`: YAML with the resources, further variables and validations.

`variables.new` and `variables.old` are untyped, since one policy covers several kinds.
*/}}
{{- define "croft.policy" -}}
{{- $spec := fromYaml .spec }}
{{- if $spec.Error }}{{ fail $spec.Error }}{{ end -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .name }}
  labels:
    {{- include "croft.labels" .root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- range $spec.resources }}
      - apiGroups: [{{ .group | quote }}]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: {{ toJson .names }}
      {{- end }}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ include "croft.namespace" .root }}:{{ .account | default "croft" }}'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - name: kind
      expression: request.kind.kind
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    - name: both
      expression: "[variables.old, variables.new].filter(it, it != null)"
    {{- toYaml $spec.variables | nindent 4 }}
  validations:
    - message: the agent's token must be bound to a pod on a node
      expression: variables.node != ''
    {{- toYaml $spec.validations | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels:
    {{- include "croft.labels" .root | nindent 4 }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
{{- end }}

{{/* CEL: these fields are the same in the old object and the new. */}}
{{- define "croft.unchanged" -}}
{{- range $index, $field := splitList " " . }}
  {{- $path := replace "." ".?" $field }}
  {{- if $index }} && {{ end }}variables.new.?{{ $path }} == variables.old.?{{ $path }}
{{- end }}
{{- end }}

{{/*
CEL: `value` is the topology label of the caller's node. A name too long for a label becomes a prefix
and a hash, and CEL has no hash, so only the prefix is checked.
*/}}
{{- define "croft.isOwnTopology" -}}
(size(variables.node) <= 63 ? value == variables.node : value.matches('^.{1,46}-[0-9a-f]{16}$') && variables.node.startsWith(value.substring(0, size(value) - 17)) && variables.node.substring(size(value) - 17, 46).matches('^[-.]*$'))
{{- end }}

{{/* CEL: the old object and the new have the same finalizers, apart from these, which spaces separate. */}}
{{- define "croft.sameFinalizersBut" -}}
variables.both.all(it, it.metadata.?finalizers.orValue([]).all(name, name in {{ splitList " " . | toJson | replace "\"" "'" }} || variables.both.all(other, name in other.metadata.?finalizers.orValue([]))))
{{- end }}
