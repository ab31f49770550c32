apiVersion: v1
kind: ConfigMap
metadata:
  name: croft
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "croft.labels" . | nindent 4 }}
data:
  # Only agents with this image and this configuration change the built-in objects.
  image: {{ include "croft.image" . | quote }}
  config.yaml: |
    {{- include "croft.config" . | nindent 4 }}
