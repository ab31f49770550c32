# Rendered from the chart by ci/render. Replace every example.com/croft:0.1.0 with your image.
apiVersion: v1
kind: Namespace
metadata:
  name: croft
  labels:
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
---
# Source: croft/templates/critical-pods.yaml
# GKE admits pods of this priority only in a namespace with a quota of this scope. The quota sets no
# limit, so that the API server need not update it for each pod.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: croft-critical-pods
  namespace: "croft"
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
spec:
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical]

---
# Source: croft/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: croft
  namespace: "croft"
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
---
# Source: croft/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: croft
  namespace: "croft"
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
data:
  # Only agents with this image and this configuration change the built-in objects.
  image: "example.com/croft:0.1.0"
  config.yaml: |
    kubeletDir: "/var/lib/kubelet"
    stateDir: "/var/lib/croft-state"
    hostRoot: /host
    csiController: false
    logFormat: text
    podSecurityLabels: true
    pools:
    - name: default
      path: /var/lib/croft
      type: image
    scan:
      every: 6h
      filesPerSecond: 1000
      repair: false
    storageCapacity: true
    storageClasses:
    - default: auto
      name: local
    viewGroups: []

---
# Source: croft/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: croft
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
# The admission policy narrows every write below. This role also owns the built-in objects.
rules:
  # Kubernetes lets the agent grant only what it holds itself, so it holds all of croft-view.
  - apiGroups:
    - ""
    resources:
    - persistentvolumes
    - persistentvolumeclaims
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - storage.k8s.io
    resources:
    - storageclasses
    - csidrivers
    - csistoragecapacities
    verbs:
    - get
    - list
    - watch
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
    resourceNames: ["croft"]
    verbs: [get, list, watch, patch]
---
# Source: croft/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: croft
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: croft
subjects:
  - kind: ServiceAccount
    name: croft
    namespace: "croft"
---
# Source: croft/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: croft
  namespace: "croft"
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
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
---
# Source: croft/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: croft
  namespace: "croft"
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: croft
subjects:
  - kind: ServiceAccount
    name: croft
    namespace: "croft"

---
# Source: croft/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: croft
  namespace: "croft"
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: croft
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: croft
        app.kubernetes.io/name: croft
        app.kubernetes.io/version: 0.1.0
      annotations:
        checksum/config: "756ea4dfefc8cd9399e724ae254a57dbe71f8e1b2c7afb439378d84c3dd5c458"
    spec:
      serviceAccountName: croft
      priorityClassName: "system-node-critical"
      enableServiceLinks: false
      # The process that resumes paused pods must outlive this pod.
      hostPID: true
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: croft
          image: "example.com/croft:0.1.0"
          imagePullPolicy: IfNotPresent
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
              value: "example.com/croft:0.1.0"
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
            requests:
              cpu: 10m
              memory: 32Mi
          volumeMounts:
            - name: config
              mountPath: /etc/croft
              readOnly: true
            - name: kubelet
              mountPath: "/var/lib/kubelet"
              mountPropagation: Bidirectional
            # Some runtimes give even a privileged container a read-only /sys, where loop devices are set up.
            - name: sys
              mountPath: /sys
            - name: host-938b99e3
              mountPath: "/host/dev"
              mountPropagation: None
            - name: host-018076f2
              mountPath: "/host/var/lib"
              mountPropagation: Bidirectional
      volumes:
        - name: config
          configMap:
            name: croft
        - name: kubelet
          hostPath:
            path: "/var/lib/kubelet"
            type: Directory
        - name: sys
          hostPath:
            path: /sys
            type: Directory
        - name: host-938b99e3
          hostPath:
            path: "/dev"
            type: Directory
        - name: host-018076f2
          hostPath:
            path: "/var/lib"
            type: Directory

---
# Source: croft/templates/policy-built-in.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: croft-built-in
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["storage.k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["storageclasses","csidrivers"]
      - apiGroups: ["rbac.authorization.k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["clusterroles","clusterrolebindings"]
      - apiGroups: ["snapshot.storage.k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["volumesnapshotclasses"]
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["namespaces"]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:croft:croft'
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
    - expression: 'request.operation == ''DELETE'' ? '''' : variables.kind'
      name: written
    - expression: variables.new.metadata.?labels.orValue({})
      name: labels
    - expression: 'request.operation == ''CREATE'' ? dyn({}) : variables.old.metadata.?labels.orValue({})'
      name: formerLabels
    - expression: variables.labels.filter(key, variables.labels[?key] != variables.formerLabels[?key])
        + variables.formerLabels.filter(key, !(key in variables.labels))
      name: changedLabels
    - expression: variables.new.metadata.?annotations.orValue({}).filter(key, request.operation
        == 'CREATE' || variables.new.metadata.annotations[?key] != variables.old.metadata.?annotations[?key])
      name: changedAnnotations
  validations:
    - message: the agent's token must be bound to a pod on a node
      expression: variables.node != ''
    - expression: variables.kind == 'Namespace' || variables.both.all(it, it.metadata.?labels[?'croft.local/builtin'].orValue('')
        == 'true')
      message: an agent may touch only objects labelled croft.local/builtin=true
    - expression: 'variables.written in ['''', ''Namespace''] || variables.changedLabels.all(key,
        key == ''croft.local/builtin'') && variables.changedAnnotations.all(key, key ==
        ''storageclass.kubernetes.io/is-default-class'' || variables.written == ''VolumeSnapshotClass''
        && key == ''snapshot.storage.kubernetes.io/is-default-class'') && (request.operation
        == ''CREATE'' ? !has(variables.new.metadata.finalizers) : variables.new.?metadata.?finalizers
        == variables.old.?metadata.?finalizers)'
      message: an agent may give a built-in object no other label, annotation or finalizer
    - expression: variables.written != 'ClusterRole' || variables.new.metadata.name ==
        'croft-view' && !has(variables.new.aggregationRule) && variables.new.?rules.orValue([])
        == [{"apiGroups":[""],"resources":["persistentvolumes","persistentvolumeclaims"],"verbs":["get","list","watch"]},{"apiGroups":["storage.k8s.io"],"resources":["storageclasses","csidrivers","csistoragecapacities"],"verbs":["get","list","watch"]}]
      message: the only built-in role is croft-view, with the chart's rules
    - expression: variables.written != 'ClusterRoleBinding' || variables.new.metadata.name
        == 'croft-view' && variables.new.roleRef.name == 'croft-view' && variables.new.?subjects.orValue([]).all(subject,
        subject.kind == 'Group') && variables.new.?subjects.orValue([]).map(subject, subject.name)
        == []
      message: the only built-in binding is of croft-view to the chart's viewGroups
    - expression: variables.written != 'CSIDriver' || variables.new.metadata.name == 'croft.local'
        && !variables.new.spec.attachRequired && !has(variables.new.spec.tokenRequests)
        && variables.new.spec.volumeLifecycleModes == ['Persistent'] && variables.new.spec.fsGroupPolicy
        == 'File' && !variables.new.spec.?seLinuxMount.orValue(false) && variables.new.spec.storageCapacity
        == true
      message: the only built-in driver is croft.local, which needs no attaching and no
        tokens
    - expression: variables.written != 'StorageClass' || variables.new.provisioner ==
        'croft.local' && variables.new.volumeBindingMode == 'WaitForFirstConsumer' &&
        (false || variables.new.metadata.name == "local" && variables.new.reclaimPolicy
        == "Delete" && variables.new.?parameters.orValue({}) == {} && variables.new.?mountOptions.orValue([])
        == [] && variables.new.?allowedTopologies.orValue([]).map(term, term.matchLabelExpressions.map(rule,
        [rule.key] + rule.values)) == [])
      message: the only built-in classes are the chart's storageClasses
    - expression: variables.written != 'VolumeSnapshotClass' || variables.new.metadata.name
        == 'local' && variables.new.driver == 'croft.local' && variables.new.deletionPolicy
        == 'Delete' && variables.new.?parameters.orValue({}) == {}
      message: the only built-in VolumeSnapshotClass is local, with no parameters
    - expression: variables.kind != 'Namespace' || request.operation == 'UPDATE' && variables.new.?metadata.?annotations
        == variables.old.?metadata.?annotations && variables.new.?metadata.?finalizers
        == variables.old.?metadata.?finalizers && variables.new.?metadata.?ownerReferences
        == variables.old.?metadata.?ownerReferences && variables.changedLabels.all(key,
        key.matches('^pod-security[.]kubernetes[.]io/(enforce|audit|warn)$') && variables.labels[?key].orValue('')
        == 'privileged')
      message: an agent may change only the Pod Security labels of its namespace
---
# Source: croft/templates/policy-own-node.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: croft-own-node
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["persistentvolumes","persistentvolumeclaims","persistentvolumeclaims/status","events"]
      - apiGroups: ["storage.k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["csistoragecapacities"]
      - apiGroups: ["coordination.k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["leases"]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:croft:croft'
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
    - expression: 'request.operation == ''CREATE'' ? variables.new : variables.old'
      name: volume
    - expression: variables.kind == 'PersistentVolume'
      name: dynamic
    - expression: variables.volume.spec.?nodeAffinity.?required.?nodeSelectorTerms.orValue([])
      name: terms
    - expression: variables.terms.map(term, term.?matchExpressions.orValue([]).filter(rule,
        rule.key == 'topology.croft.local/node' && rule.operator == 'In'))
      name: placements
    - expression: variables.old.metadata.?annotations[?'volume.kubernetes.io/selected-node'].orValue('')
      name: selected
    - expression: variables.old.metadata.?annotations[?'volume.kubernetes.io/storage-provisioner'].orValue(
        variables.old.metadata.?annotations[?'volume.beta.kubernetes.io/storage-provisioner'].orValue(''))
      name: provisioner
    - expression: variables.old.spec.?volumeName.orValue('')
      name: boundTo
    - expression: request.?subResource.orValue('') == 'status'
      name: status
    - expression: variables.new.metadata.?annotations[?'volume.kubernetes.io/selected-node'].orValue('')
      name: selecting
    - expression: variables.selecting == variables.node && variables.provisioner in ['croft.local',
        ''] && (variables.old.spec.?dataSourceRef.?kind.orValue('') == 'PersistentVolumeClaim'
        && variables.old.spec.?dataSourceRef.?apiGroup.orValue('') in [dyn(''), dyn(null)]
        || variables.old.spec.?dataSourceRef.?kind.orValue('') == 'VolumeSnapshot' &&
        variables.old.spec.?dataSourceRef.?apiGroup.orValue('') == 'snapshot.storage.k8s.io')
      name: steers
    - expression: '[variables.old, variables.new].map(it, it.metadata.?managedFields.orValue([]).exists(entry,
        !(entry.?manager.orValue('''') in ['''', ''unknown'', ''before-first-apply'',
        ''ancient-changes'']) && entry.?fieldsV1[?''f:metadata''][?''f:annotations''][?''f:volume.kubernetes.io/selected-node''].hasValue()))'
      name: trusted
    - expression: 'variables.status ? ''volume.kubernetes.io/node-expansion-not-required''
        : variables.boundTo == '''' ? ''volume.kubernetes.io/selected-node'' : '''''
      name: changeable
  validations:
    - message: the agent's token must be bound to a pod on a node
      expression: variables.node != ''
    - expression: '!variables.dynamic || variables.volume.spec.?csi.?driver.orValue('''')
        == ''croft.local'' && (request.operation != ''CREATE'' || !(has(variables.new.spec.csi.nodePublishSecretRef)
        || has(variables.new.spec.csi.nodeStageSecretRef) || has(variables.new.spec.csi.nodeExpandSecretRef)
        || has(variables.new.spec.csi.controllerPublishSecretRef) || has(variables.new.spec.csi.controllerExpandSecretRef)))'
      message: an agent may write only PVs of the driver croft.local that name no Secret
    - expression: '!variables.dynamic || (request.operation == ''CREATE'' ? size(variables.placements)
        == 1 && variables.placements[0].exists(rule, size(rule.values) == 1 && rule.values.all(value,
        (size(variables.node) <= 63 ? value == variables.node : value.matches(''^.{1,46}-[0-9a-f]{16}$'')
        && variables.node.startsWith(value.substring(0, size(value) - 17)) && variables.node.substring(size(value)
        - 17, 46).matches(''^[-.]*$'')))) : variables.placements.all(rules, size(rules)
        == 0) || variables.placements.exists(rules, rules.exists(rule, rule.values.exists(value,
        (size(variables.node) <= 63 ? value == variables.node : value.matches(''^.{1,46}-[0-9a-f]{16}$'')
        && variables.node.startsWith(value.substring(0, size(value) - 17)) && variables.node.substring(size(value)
        - 17, 46).matches(''^[-.]*$''))))))'
      message: an agent may write only its own node's PVs
    - expression: '!variables.dynamic || request.operation != ''UPDATE'' || variables.new.?metadata.?labels
        == variables.old.?metadata.?labels && variables.new.?metadata.?annotations ==
        variables.old.?metadata.?annotations && variables.new.?metadata.?ownerReferences
        == variables.old.?metadata.?ownerReferences && variables.new.?spec.?csi == variables.old.?spec.?csi
        && variables.new.?spec.?nodeAffinity == variables.old.?spec.?nodeAffinity && variables.new.?spec.?claimRef
        == variables.old.?spec.?claimRef && variables.new.?spec.?accessModes == variables.old.?spec.?accessModes
        && variables.new.?spec.?persistentVolumeReclaimPolicy == variables.old.?spec.?persistentVolumeReclaimPolicy
        && variables.new.?spec.?storageClassName == variables.old.?spec.?storageClassName
        && variables.new.?spec.?mountOptions == variables.old.?spec.?mountOptions && variables.both.all(it,
        it.metadata.?finalizers.orValue([]).all(name, name in [''external-provisioner.volume.kubernetes.io/finalizer'']
        || variables.both.all(other, name in other.metadata.?finalizers.orValue([]))))'
      message: an agent may change only a PV's size and its own finalizer, and its VolumeAttributesClass
    - expression: 'variables.kind != ''PersistentVolumeClaim'' || request.operation ==
        ''UPDATE'' && (variables.boundTo == '''' ? !variables.status && (variables.provisioner
        == ''croft.local'' && variables.selected == variables.node || variables.steers)
        : variables.boundTo != ''pvc-'' + variables.old.metadata.uid || variables.provisioner
        in [''croft.local'', ''''] && variables.selected in [variables.node, ''''])'
      message: an agent may change only its own node's claims
    - expression: 'variables.kind != ''PersistentVolumeClaim'' || request.operation !=
        ''UPDATE'' || variables.new.?spec == variables.old.?spec && variables.new.?metadata.?labels
        == variables.old.?metadata.?labels && variables.new.?metadata.?ownerReferences
        == variables.old.?metadata.?ownerReferences && variables.new.?status.?phase ==
        variables.old.?status.?phase && variables.new.?status.?accessModes == variables.old.?status.?accessModes
        && (variables.new.status.?currentVolumeAttributesClassName in [variables.old.status.?currentVolumeAttributesClassName,
        variables.old.spec.?volumeAttributesClassName, variables.old.status.?modifyVolumeStatus.?targetVolumeAttributesClassName])
        && (variables.new.status.?modifyVolumeStatus.?targetVolumeAttributesClassName
        in [optional.none(), variables.old.spec.?volumeAttributesClassName, variables.old.status.?modifyVolumeStatus.?targetVolumeAttributesClassName])
        && variables.both.all(it, it.metadata.?annotations.orValue({}).all(key, key ==
        variables.changeable || variables.new.metadata.?annotations[?key] == variables.old.metadata.?annotations[?key]))
        && (variables.selecting in [variables.selected, ''''] || variables.steers) &&
        (variables.boundTo == '''' || variables.status ? variables.new.?metadata.?finalizers
        == variables.old.?metadata.?finalizers : variables.both.all(it, it.metadata.?finalizers.orValue([]).all(name,
        name in [''provisioner.storage.kubernetes.io/cloning-protection''] || variables.both.all(other,
        name in other.metadata.?finalizers.orValue([])))))'
      message: an agent may only hand a claim back, report on its growth, take a clone
        or a restore, or protect a source
    - expression: 'variables.kind != ''PersistentVolumeClaim'' || request.operation !=
        ''UPDATE'' || variables.boundTo != '''' || !has(variables.old.spec.dataSourceRef)
        && !has(variables.old.spec.dataSource) || (variables.selecting == variables.selected
        ? variables.trusted[0] || !variables.trusted[1] : variables.selecting == ''''
        ? variables.trusted[0] : !variables.trusted[1])'
      message: an agent may neither pass its choice of a copy's node off as another's,
        nor take it back
    - expression: 'variables.kind != ''Lease'' || variables.both.all(it, it.metadata.name.startsWith(''croft-transfer-'')
        && [it.metadata.name.substring(15)].all(value, (size(variables.node) <= 63 ? value
        == variables.node : value.matches(''^.{1,46}-[0-9a-f]{16}$'') && variables.node.startsWith(value.substring(0,
        size(value) - 17)) && variables.node.substring(size(value) - 17, 46).matches(''^[-.]*$'')))
        && it.metadata.?annotations[?''croft.local/node''].orValue('''') == variables.node)'
      message: an agent may write only its own node's Lease
    - expression: 'variables.kind != ''CSIStorageCapacity'' || variables.both.all(it,
        [it.?nodeTopology.?matchLabels[?''topology.croft.local/node''].orValue(''''),
        it.metadata.?labels[?''topology.croft.local/node''].orValue('''')].all(value,
        (size(variables.node) <= 63 ? value == variables.node : value.matches(''^.{1,46}-[0-9a-f]{16}$'')
        && variables.node.startsWith(value.substring(0, size(value) - 17)) && variables.node.substring(size(value)
        - 17, 46).matches(''^[-.]*$''))))'
      message: an agent may publish only its own node's capacity
    - expression: variables.kind != 'Event' || variables.both.all(it, it.?source.?component.orValue('')
        == 'croft.local' && it.?source.?host.orValue('') == variables.node)
      message: an agent's events must name croft and its own node as their source
---
# Source: croft/templates/policy-snapshots.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: croft-snapshots
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["snapshot.storage.k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["volumesnapshotcontents","volumesnapshotcontents/status"]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:croft:croft'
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
    - expression: 'variables.both.map(it, it.spec.source.?snapshotHandle.orValue(it.?status.?snapshotHandle.orValue('''')))
        .map(handle, handle == '''' ? '''' : handle.contains(''@'') ? handle.split(''@'',
        2)[1] : ''@'')'
      name: places
    - expression: variables.both.map(it, it.metadata.?annotations[?'croft.local/node'].orValue(''))
      name: owners
    - expression: variables.places[0] == '' && variables.owners[0] == ''
      name: unclaimed
  validations:
    - message: the agent's token must be bound to a pod on a node
      expression: variables.node != ''
    - expression: request.operation == 'UPDATE' && variables.old.spec.driver == 'croft.local'
      message: an agent may change only contents of the driver croft.local
    - expression: 'variables.places.all(value, value == '''' || (size(variables.node)
        <= 63 ? value == variables.node : value.matches(''^.{1,46}-[0-9a-f]{16}$'') &&
        variables.node.startsWith(value.substring(0, size(value) - 17)) && variables.node.substring(size(value)
        - 17, 46).matches(''^[-.]*$''))) && (variables.unclaimed ? request.?subResource.orValue('''')
        == '''' && variables.owners[1] == (has(variables.old.metadata.deletionTimestamp)
        ? '''' : variables.node) : variables.owners[0] == variables.owners[1] && (variables.places[0]
        != '''' || variables.owners[0] == variables.node))'
      message: an agent may change only its own node's snapshots
    - expression: variables.new.?spec == variables.old.?spec && variables.new.?metadata.?labels
        == variables.old.?metadata.?labels && variables.new.?metadata.?ownerReferences
        == variables.old.?metadata.?ownerReferences && variables.new.?status.?volumeGroupSnapshotHandle
        == variables.old.?status.?volumeGroupSnapshotHandle && variables.both.all(it,
        it.metadata.?annotations.orValue({}).all(key, key == 'croft.local/node' || variables.new.metadata.?annotations[?key]
        == variables.old.metadata.?annotations[?key])) && variables.both.all(it, it.metadata.?finalizers.orValue([]).all(name,
        name in ['snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection']
        || variables.both.all(other, name in other.metadata.?finalizers.orValue([]))))
        && variables.old.?status.?snapshotHandle.orValue('') in ['', string(variables.new.?status.?snapshotHandle.orValue(''))]
      message: an agent may only claim a content, report its snapshot once, and change
        its finalizer
---
# Source: croft/templates/policy-built-in.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: croft-built-in
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
spec:
  policyName: croft-built-in
  validationActions: [Deny]

---
# Source: croft/templates/policy-own-node.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: croft-own-node
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
spec:
  policyName: croft-own-node
  validationActions: [Deny]

---
# Source: croft/templates/policy-snapshots.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: croft-snapshots
  labels:
    app.kubernetes.io/instance: croft
    app.kubernetes.io/name: croft
    app.kubernetes.io/version: 0.1.0
spec:
  policyName: croft-snapshots
  validationActions: [Deny]
