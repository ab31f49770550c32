apiVersion: v1
kind: ConfigMap
metadata:
  name: croft
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "croft.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "croft.config" . | nindent 4 }}
