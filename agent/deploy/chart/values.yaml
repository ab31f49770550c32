# The agent's container image: these parts, or one string such as example.com/croft:0.1.0.
image:
  # Required. A released chart has it set.
  repository: ""
  # The chart's appVersion, unless a tag or a digest is given. Quote a tag that is a number.
  tag: ""
  digest: ""
imagePullPolicy: IfNotPresent
# For every pod of croft's, including those of cleaning Jobs.
imagePullSecrets: []

# croft's namespace, if that is not the release's, as in a subchart. It must exist.
namespaceOverride: ""

# Lets croft's pods use OpenShift's SCC `privileged`. With auto, Helm looks for OpenShift's API.
openshift: auto

# Kubelet's root directory on the nodes.
kubeletDir: /var/lib/kubelet

# Where each node stores its pools' identities and the files of image pools.
# It must be outside every pool. Do not change it once there are volumes.
stateDir: /var/lib/croft-state

# A pool is a directory on each node that holds volumes. See docs/configuration.md.
# type: image       An XFS filesystem in a file, which the agent creates and mounts at `path`. Without
#                   `size` it takes 16Gi, or less where space is short. Raising `size` grows it.
#                   `size: 40%` is a share of the filesystem that holds the file.
# type: filesystem  A directory on an XFS or ext4 filesystem of its own that you mount with prjquota.
#                   If `path` is not the disk's mount point, give that as `mountPoint`.
# type: device      One pool for each blank disk that `devices` names, such as [/dev/disk/by-id/nvme-*].
#                   The agent FORMATS those, and mounts them below `path`. See docs/disks.md.
# With a `nodeSelector`, only the nodes with those labels have the pool.
# With `retired: true` a pool takes no new volumes.
# With `enforce: false` a pool runs without quotas, and sizes may not be enforced.
# `reserve: 5Gi` keeps that much from being allocated to volumes.
# `overcommit: 1.5` lets the pool allocate 1.5 times the remaining space.
pools:
  - name: default
    type: image
    path: /var/lib/croft

# The StorageClasses that the agents create and maintain. Each has a name, and may have
# default (auto, true or false), reclaimPolicy, parameters, mountOptions, allowedTopologies and annotations.
storageClasses:
  - name: local
    default: auto

# The longest time for which a PVC's annotation croft.local/keep-deleted-for can have its volume kept
# after its deletion, such as 7d. With 0s the annotation is ignored.
maxKeepDeletedFor: 0s

# Publishes disks that you prepared as local PVs. Off while `classes` is empty. See docs/discovery.md.
discovery:
  # By StorageClass name. Each has a hostDir, and may have the other keys of a storageClassMap entry,
  # reclaimPolicy, mountOptions, annotations, and storageClass: false if the StorageClass exists already.
  classes: {}
  # The other keys of discovery's ConfigMap. Setting useJobForCleaning or removeNodeNotReadyTaint
  # also grants the agent the permissions that the feature needs.
  settings: {}
  # A ConfigMap of your own to read instead. `classes` must still list its directories.
  configMap: ""
  # The container image in which Jobs run a cleaner command of your own.
  jobImage: ""
  # Set this if a node's hostname label is neither its name nor its name up to a dot.
  anyHostname: false

# Directories on the nodes that `kubectl croft import` may read, such as /opt/local-path-provisioner.
importFolders: []

# Automatically deletes the PVCs, their pods and the PVs of deleted Nodes, so that workloads can start
# elsewhere with new volumes. Off while `classes` is empty. See docs/runbook.md.
autoRelease:
  # List only StorageClasses whose applications can rebuild a lost replica.
  classes: []
  # How long a Node must have been deleted, and the minimum time between deleting two PVs.
  after: 30m
  interval: 1m
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []

# Groups that may read PVCs, PVs and StorageClasses, through the ClusterRole croft-view.
viewGroups: []

# Keeps the Pod Security labels of croft's namespace at privileged.
podSecurityLabels: true

# Publishes CSIStorageCapacity objects, so that the scheduler places PVCs only where they fit.
storageCapacity: true

# For clusters of 1,000 nodes or more with short-lived PVCs: one agent labels each PVC and PV with its
# node, and the others watch only their own. See docs/large-clusters.md.
watchByLabel: false

# For the Cluster Autoscaler: the largest PVC that a node which it would add can take, such as 100Gi.
templateNodeCapacity: ""

# Scans volumes for files that their owner has moved out of the volume's quota.
scan:
  # The pause between scans. 0s turns them off.
  every: 6h
  filesPerSecond: 1000
  # Moves such files back into the quota, besides reporting them.
  repair: false

# Snapshots pause the pods of a directory volume only with this, since the process that resumes them
# must outlive the agent's pod. Without it, such a snapshot waits for an unmount. See docs/backup.md.
hostPID: true

# Serves the CSI Controller service too, for tools such as csi-sanity. Kubernetes does not need it.
csiController: false

# text or json.
logFormat: text

testing:
  # Lets files in /run/croft-crash on a node stop operations halfway. Never set it on a cluster in use.
  crashPoints: false

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # More labels for all three, such as the one that your Prometheus selects by.
  labels: {}

# For every object of the chart.
commonLabels: {}

# For the agents' pods.
podLabels: {}
podAnnotations: {}
# More entries for the container's `env`, such as KUBERNETES_SERVICE_HOST.
extraEnv: []

# Fargate and virtual nodes run no DaemonSet pod, and one that waits for them stalls the rollout.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - { key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate] }
            - { key: type, operator: NotIn, values: [virtual-kubelet] }
nodeSelector:
  kubernetes.io/os: linux

# Volumes must be mounted and deleted on tainted nodes too, above all under disk pressure.
tolerations:
  - operator: Exists

resources:
  requests:
    cpu: 10m
    memory: 32Mi

priorityClassName: system-node-critical

# Do not set maxSurge: kubelet accepts only one agent per node.
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 1
