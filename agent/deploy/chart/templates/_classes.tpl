{{/*
The StorageClasses that could provision nothing, as two lists of messages.

`mistakes` are in what the values say, and stop an installation. `warnings` are about a class that names
no pool where there is none named default. The stock class is such a one, and does no harm while every PVC
names another.
*/}}
{{- define "croft.classProblems" -}}
{{- $options := list "ro" "rw" "nosuid" "nodev" "noexec" "nosymfollow" "nodiratime" "noatime" "relatime" "strictatime" }}
{{- $pools := list }}
{{- range .Values.pools }}{{ $pools = append $pools .name }}{{ end }}
{{- $mistakes := list }}
{{- $warnings := list }}
{{- range .Values.pools }}
  {{- if ne (eq .type "device") (not (empty .devices)) }}
    {{- fail (printf "pool %s needs both type: device and devices, or neither" .name) }}
  {{- end }}
{{- end }}
{{- range $class := .Values.storageClasses }}
  {{- $parameters := $class.parameters | default dict }}
  {{- if hasKey $parameters "pool" }}
    {{- range splitList "," $parameters.pool }}
      {{- if not (has (regexReplaceAll "[.][0-9a-f]{8}$" (trim .) "") $pools) }}
        {{- $mistakes = append $mistakes (printf "StorageClass %s names the pool %q; use one of: %s" $class.name (trim .) (join ", " $pools)) }}
      {{- end }}
    {{- end }}
  {{- else if and (gt (len $pools) 1) (not (has "default" $pools)) }}
    {{- $warnings = append $warnings (printf "StorageClass %s names no pool, and none is named default; set its parameter pool to one of: %s" $class.name (join ", " $pools)) }}
  {{- end }}
  {{- range $key, $_ := $class.annotations }}
    {{- if hasSuffix "kubernetes.io/is-default-class" $key }}
      {{- fail (printf "StorageClass %s has the annotation %s; use its key default instead" $class.name $key) }}
    {{- else if hasPrefix "croft.local/" $key }}
      {{- fail (printf "StorageClass %s has the annotation %s, whose prefix is reserved for croft" $class.name $key) }}
    {{- end }}
  {{- end }}
  {{- range $class.mountOptions }}
    {{- range splitList "," . }}
      {{- if not (has . $options) }}
        {{- $mistakes = append $mistakes (printf "StorageClass %s has the mount option %q, which cannot apply to a single volume; use one of: %s" $class.name . (join ", " $options)) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson (dict "mistakes" $mistakes "warnings" $warnings) }}
{{- end }}
