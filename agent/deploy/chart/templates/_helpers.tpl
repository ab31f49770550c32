{{- define "croft.labels" -}}
app.kubernetes.io/name: croft
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "croft.config" -}}
kubeletDir: {{ clean .Values.kubeletDir | quote }}
stateDir: {{ clean .Values.stateDir | quote }}
hostRoot: /host
pools:
  {{- toYaml .Values.pools | nindent 2 }}
{{- end }}

{{/*
The host folders to mount under /host, as a map from path to hostPath type.

A pool is reached through its parent: a container that mounted the pool itself would keep the old
disk after the host unmounted it. The parent is never created, since it may lie under a disk that
is not mounted yet. A folder inside another is left out, because nested mounts multiply.
*/}}
{{- define "croft.hostFolders" -}}
{{- $wanted := dict (clean .Values.stateDir) "DirectoryOrCreate" }}
{{- range .Values.pools }}
  {{- $_ := set $wanted (dir (clean (required "each pool needs a path" .path))) "Directory" }}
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
    {{- $_ := set $outermost $path $type }}
  {{- end }}
{{- end }}
{{- toJson $outermost }}
{{- end }}
