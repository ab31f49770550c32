{{- $folders := include "croft.hostFolders" . | fromJson -}}
{{- $disks := dict }}
{{- range .Values.discovery.classes }}
  {{- $_ := set $disks (clean (.mountDir | default .hostDir)) (clean .hostDir) }}
  {{- /* Links lead into /dev, and the container's own copy lacks the devices that arrive later. */}}
  {{- $_ := set $disks "/dev" "/dev" }}
{{- end }}
{{- $imports := dict }}
{{- range .Values.importFolders }}{{ $_ := set $imports (clean .) true }}{{ end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: croft
  namespace: {{ include "croft.namespace" . | quote }}
  labels:
    {{- include "croft.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: croft
  updateStrategy:
    {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "croft.labelsWith" (dict "root" . "extra" .Values.podLabels) | nindent 8 }}
      annotations:
        checksum/config: {{ include "croft.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: croft
      priorityClassName: {{ .Values.priorityClassName | quote }}
      enableServiceLinks: false
      # The process that resumes paused pods must outlive this pod.
      hostPID: {{ ne .Values.hostPID false }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- toYaml .Values.affinity | nindent 8 }}
      nodeSelector:
        {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      containers:
        - name: croft
          image: {{ include "croft.image" . | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [run{{ if (.Values.testing).crashPoints }}, --crash-points, /run/croft-crash{{ end }}]
          env:
            - name: MY_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: MY_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: MY_POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: MY_POD_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
            - name: MY_POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: MY_IMAGE
              value: {{ include "croft.image" . | quote }}
            {{- with .Values.discovery.jobImage }}
            - name: JOB_CONTAINER_IMAGE
              value: {{ quote . }}
            {{- end }}
            {{- if include "croft.cleansInJobs" . }}
            - name: JOB_SERVICE_ACCOUNT
              value: croft-cleaner
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # Setting quotas and making mounts that kubelet can see both need this.
          securityContext:
            privileged: true
            runAsUser: 0
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - name: http
              containerPort: 9809
            # It is open only while the node expects a volume from another.
            - name: transfer
              containerPort: 9810
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 3
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - name: config
              mountPath: /etc/croft
              readOnly: true
            - name: kubelet
              mountPath: {{ clean .Values.kubeletDir | quote }}
              mountPropagation: Bidirectional
            {{- if (.Values.testing).crashPoints }}
            - name: crash-points
              mountPath: /run/croft-crash
            {{- end }}
            # Some runtimes give even a privileged container a read-only /sys, where loop devices are set up.
            - name: sys
              mountPath: /sys
            {{- range $path, $folder := $folders }}
            - name: host-{{ sha256sum $path | trunc 8 }}
              mountPath: {{ printf "/host%s" $path | clean | quote }}
              mountPropagation: {{ $folder.propagation }}
            {{- end }}
            {{- range $path, $_ := $imports }}
            - name: import-{{ sha256sum $path | trunc 8 }}
              mountPath: {{ printf "/import%s" $path | clean | quote }}
              mountPropagation: HostToContainer
              readOnly: true
            {{- end }}
            {{- if $disks }}
            - name: discovery
              mountPath: /etc/provisioner/config
              readOnly: true
            {{- end }}
            {{- range $path, $_ := $disks }}
            - name: disks-{{ sha256sum $path | trunc 8 }}
              mountPath: {{ quote $path }}
              mountPropagation: {{ ternary "None" "HostToContainer" (eq $path "/dev") }}
            {{- end }}
      volumes:
        {{- if $disks }}
        - name: discovery
          configMap:
            name: {{ .Values.discovery.configMap | default "croft-discovery" | quote }}
            # Without it, dynamic volumes must still be served.
            optional: true
        {{- end }}
        {{- range $path, $source := $disks }}
        - name: disks-{{ sha256sum $path | trunc 8 }}
          hostPath:
            path: {{ quote $source }}
            type: DirectoryOrCreate
        {{- end }}
        {{- if (.Values.testing).crashPoints }}
        - name: crash-points
          hostPath:
            path: /run/croft-crash
            type: DirectoryOrCreate
        {{- end }}
        {{- range $path, $_ := $imports }}
        - name: import-{{ sha256sum $path | trunc 8 }}
          hostPath:
            path: {{ quote $path }}
            type: DirectoryOrCreate
        {{- end }}
        - name: config
          configMap:
            name: croft
        - name: kubelet
          hostPath:
            path: {{ clean .Values.kubeletDir | quote }}
            type: Directory
        - name: sys
          hostPath:
            path: /sys
            type: Directory
        {{- range $path, $folder := $folders }}
        - name: host-{{ sha256sum $path | trunc 8 }}
          hostPath:
            path: {{ $path | quote }}
            type: {{ $folder.type }}
        {{- end }}
