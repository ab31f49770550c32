{{- $folders := include "croft.hostFolders" . | fromJson -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: croft
  namespace: {{ .Release.Namespace }}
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
        {{- include "croft.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "croft.config" . | sha256sum | quote }}
    spec:
      serviceAccountName: croft
      priorityClassName: {{ .Values.priorityClassName | quote }}
      enableServiceLinks: false
      affinity:
        {{- toYaml .Values.affinity | nindent 8 }}
      nodeSelector:
        {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      containers:
        - name: croft
          image: {{ required "set image to the reference of the agent's image" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [run]
          env:
            - name: MY_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: MY_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          # Setting quotas and making mounts that kubelet can see both need this.
          securityContext:
            privileged: true
            runAsUser: 0
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - name: health
              containerPort: 9809
          readinessProbe:
            httpGet:
              path: /readyz
              port: health
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 3
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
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
            {{- range $path, $_ := $folders }}
            - name: host-{{ sha256sum $path | trunc 8 }}
              mountPath: {{ printf "/host%s" $path | clean | quote }}
              mountPropagation: HostToContainer
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: croft
        - name: kubelet
          hostPath:
            path: {{ clean .Values.kubeletDir | quote }}
            type: Directory
        {{- range $path, $type := $folders }}
        - name: host-{{ sha256sum $path | trunc 8 }}
          hostPath:
            path: {{ $path | quote }}
            type: {{ $type }}
        {{- end }}
